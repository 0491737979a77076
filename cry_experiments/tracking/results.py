"""What a scored run records."""

import json
import platform
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import PurePath

import pandas as pd

from cry_experiments.common.progress import ProgressEvent, warn
from cry_experiments.common.text import format_csv
from cry_experiments.config import Config
from cry_experiments.data.manifest import Skipped
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import CLASS_WEIGHTS, VERSIONS, RunTags
from cry_experiments.selection import FRONT_STAGE
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.restating import restate_other_runs
from cry_experiments.tracking.runs import Run
from cry_experiments.tracking.verdicts import judge, judge_briefly, shortcuts_fingerprint
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FINAL
from feature_store.errors import InputError

CUES, INFLUENCE = "cues.csv", "feature_influence.csv"
_LIBRARIES = ("cry-experiments", "mlflow", "numpy", "scipy", "pandas", "scikit-learn", "optuna")


def log_config(run: Run, config: Config) -> None:
    run.log_params(config.options() | config.settings)
    run.log_files({"config.yaml": config.to_yaml()})
    run.tag(RunTags(model=PurePath(config.model).name))


def log_progress(run: Run, fold: int, event: ProgressEvent) -> None:
    prefix = ("" if fold == FINAL else f"fold{fold}/") + (event.stage and f"{event.stage}_")
    run.log_metrics({prefix + name: value for name, value in event.metrics.items()}, event.number)


def log_class_weights(run: Run, weights: Mapping[str, float]) -> None:
    run.log_params({f"class_weight/{name}": f"{weight:.6g}" for name, weight in weights.items()})
    if weights:
        run.log_files({CLASS_WEIGHTS: as_json(weights)})


def log_resolved(run: Run, settings: Mapping[str, float | str]) -> None:
    """Logs the values that were used for settings which may be `auto`."""
    texts = {name: value if isinstance(value, str) else f"{value:.6g}" for name, value in settings.items()}
    run.log_params({f"resolved/{name}": text for name, text in texts.items()})


def log_selection(run: Run, final: Fit, names: list[str]) -> None:
    kept = pd.DataFrame({"feature": names}).iloc[final.predictor.columns]
    run.log_metrics({"features_kept": len(kept)})
    tables = {"selected_features.csv": kept, "front.csv": final.stage(FRONT_STAGE)}
    run.log_files({name: format_csv(table) for name, table in tables.items() if len(table)})


def log_skipped(run: Run, skipped: list[Skipped]) -> None:
    if skipped:
        run.log_files({"skipped.csv": format_csv(pd.DataFrame(skipped))})


def log_predictions(run: Run, assessment: Assessment, answers_plot: bytes) -> None:
    table = assessment.predictions
    # The UI previews no Parquet, and only the first few columns are in sight.
    leading = ["clip", "label", "predicted", "part"]
    preview = table[[*leading, *table.columns.drop(leading)]].round(dict.fromkeys(table.filter(regex="^p_"), 4))
    files: dict[str, str | bytes] = {
        "predictions.parquet": table.to_parquet(index=False),
        "predictions.csv": format_csv(preview),
    }
    if isinstance(scores := assessment.headline, ClassificationScores):
        confusion = {
            "part": assessment.headline_part,
            "true": scores.classes,
            "predicted": list(scores.confusion.columns),
            "counts": scores.confusion.to_numpy().tolist(),
            "normalised": scores.normalised_confusion.to_numpy().tolist(),
        }
        files |= {"confusion_matrix.json": as_json(confusion), "confusion_matrix.png": answers_plot}
    else:
        files["predicted_against_label.png"] = answers_plot
    run.log_files(files)


def judge_new_run(run: Run, alone: Assessment) -> Assessment:
    """Gives the assessment of a run that has logged its corpus and folds, in the light of the earlier runs."""
    run.tag(RunTags(metric=alone.task.metric, shortcuts=shortcuts_fingerprint(alone)))
    try:
        return (judge if alone.correction else judge_briefly)(find_run(run.id), alone)
    except InputError as error:  # a damaged earlier run must not cost this one its training
        warn(str(error))
        return alone


def log_report(run: Run, report: Report, alone: Assessment, html: Callable[[], str] | None = None) -> None:
    """The report has the judged assessment, and `alone` is the run's own. `html` may give a page drawn elsewhere."""
    assessment = report.assessment
    log_predictions(run, alone, report.answers_plots[assessment.headline_part])
    tables = {CUES: report.effects} if len(report.effects) else {}
    if report.errors:
        tables |= {"subjects.csv": report.errors.subjects, "errors.csv": report.errors.errors}
    if len(report.masks):
        tables["masks.csv"] = report.masks
    if report.importances is not None:
        tables[INFLUENCE] = report.importances.rename_axis("feature").reset_index(name="share")
    run.log_files(
        {VERSIONS: as_json(_versions([*_LIBRARIES, *report.libraries]))}
        | {name: format_csv(table) for name, table in tables.items()}
    )
    metrics, metric = logged_metrics(assessment, alone), assessment.task.metric
    headlines = {f"{part}_{metric}{end}" for part in ("test", "cv", "corrected") for end in ("", "_low", "_high")}
    run.log_metrics({name: value for name, value in metrics.items() if name in headlines}, of_model=bool(run.model_id))
    run.log_metrics({name: value for name, value in metrics.items() if name not in headlines})
    run.log_files({"report.html": (html or report.html)()})
    run.flush()  # other runs take the verdict for the sign that the scores are there
    with run.batched():
        run.tag(RunTags(split=assessment.split, verdict=assessment.verdict, doubt=assessment.doubt))
        run.describe(f"Verdict: {assessment.verdict}. {report.sentence}")
    restate_other_runs(run.id)


def logged_metrics(judged: Assessment, alone: Assessment) -> dict[str, float]:
    """A run's metrics have a correction only if it was chosen, as the one for its rivals changes with every run."""
    return replace(alone, correction=judged.correction if alone.correction else None).metrics()


def _versions(libraries: Iterable[str]) -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for name in libraries:
        with suppress(PackageNotFoundError):  # `mlflow run` uses this project without installing it
            versions[name] = version(name)
    return versions


def as_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
