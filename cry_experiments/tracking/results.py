"""What a scored run logs, from its options to its report, and how that report is rebuilt from the logs."""

import io
import json
import platform
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from itertools import product
from pathlib import PurePath
from typing import cast

import pandas as pd

from cry_experiments.common.progress import ProgressEvent, warn
from cry_experiments.common.text import casefold, format_csv
from cry_experiments.config import Config
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.evaluation.task import Classification
from cry_experiments.reports.description import format_headline
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import CLASS_WEIGHTS, VERSIONS, RunTags
from cry_experiments.selection import FRONT_STAGE
from cry_experiments.tracking.history import PastRun, find_run
from cry_experiments.tracking.restating import judge_and_restate, restate_other_runs
from cry_experiments.tracking.runs import REPORT_FILE, Run
from cry_experiments.tracking.verdicts import judge, judge_briefly, shortcuts_fingerprint
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FINAL
from feature_store.augmentation import TrainingAugmentation
from feature_store.errors import InputError

_CUES_FILE = "cues.csv"
_INFLUENCE_FILE = "feature_influence.csv"
_LIBRARIES = ("cry-experiments", "mlflow", "numpy", "scipy", "pandas", "scikit-learn", "optuna")


def log_config(run: Run, config: Config) -> None:
    """Log the options and the model's settings, as params and as config.yaml."""
    run.log_params(config.options() | config.settings)
    run.log_files({"config.yaml": config.to_yaml()})
    run.tag(RunTags(model=PurePath(config.model).name, augmentation_version=TrainingAugmentation.version))


def log_progress(run: Run, fold: int, event: ProgressEvent) -> None:
    """Log the metrics of one epoch or other step of a fit, under names such as `fold1/train_loss`."""
    prefix = "" if fold == FINAL else f"fold{fold}/"
    if event.stage:
        prefix += f"{event.stage}_"
    run.log_metrics({prefix + name: value for name, value in event.metrics.items()}, step=event.number)


def log_fit_settings(run: Run, resolved: Mapping[str, float | str], class_weights: Mapping[str, float]) -> None:
    """Log the values that a fit used for settings which may be `auto`, and the weight that it gave each class."""
    params = {f"class_weight/{name}": f"{weight:.6g}" for name, weight in class_weights.items()}
    for name, value in resolved.items():
        params[f"resolved/{name}"] = value if isinstance(value, str) else f"{value:.6g}"
    run.log_params(params)
    if class_weights:
        run.log_files({CLASS_WEIGHTS: _as_json(class_weights)})


def log_selection(run: Run, final: Fit, names: list[str]) -> None:
    """Log the features that the final fit kept, given the `names` of all, and any Pareto front of its selector."""
    kept = pd.DataFrame({"feature": names}).iloc[final.predictor.columns]
    run.log_metrics({"features_kept": len(kept)})
    tables = {"selected_features.csv": kept, "front.csv": final.stage(FRONT_STAGE)}
    run.log_files({name: format_csv(table) for name, table in tables.items() if len(table)})


def log_predictions(run: Run, assessment: Assessment, answers_plot: bytes) -> None:
    """Log the table of predictions, its plot, and for classes the confusion matrix."""
    predictions = assessment.predictions
    # The UI previews no Parquet, and only the first few columns are in sight.
    leading = ["clip", "label", "predicted", "part"]
    preview = predictions[[*leading, *predictions.columns.drop(leading)]]
    preview = preview.round(dict.fromkeys(predictions.filter(regex="^p_").columns, 4))
    files: dict[str, str | bytes] = {
        "predictions.parquet": predictions.to_parquet(index=False),
        "predictions.csv": format_csv(preview),
    }

    scores = assessment.by_clip.headline
    if isinstance(scores, ClassificationScores):
        confusion = {
            "part": assessment.headline_part,
            "true": scores.classes,
            "predicted": list(scores.confusion.columns),
            "counts": scores.confusion.to_numpy().tolist(),
            "normalised": scores.normalised_confusion.to_numpy().tolist(),
        }
        if assessment.unit == "subject":
            confusion["subject_counts"] = cast(ClassificationScores, assessment.headline).confusion.to_numpy().tolist()
        files["confusion_matrix.json"] = _as_json(confusion)
        files["confusion_matrix.png"] = answers_plot
    else:
        files["predicted_against_label.png"] = answers_plot
    run.log_files(files)


def judge_new_run(run: Run, alone: Assessment) -> Assessment:
    """Return the assessment of a run that has logged its corpus and folds, in the light of the earlier runs.

    `alone` is what the run's own predictions show.
    """
    run.tag(RunTags(metric=alone.task.metric, unit=alone.unit, shortcuts=shortcuts_fingerprint(alone)))
    try:
        record = find_run(run.id)
        return judge(record, alone) if alone.correction else judge_briefly(record, alone)
    except InputError as error:  # a damaged earlier run must not cost this one its training
        warn(str(error))
        return alone


def log_report(run: Run, report: Report, alone: Assessment, html: Callable[[], str] | None = None) -> None:
    """Log a run's predictions, tables, scores, report and verdict, and judge again the runs that it affects.

    The report has the assessment from `judge_new_run`, and `alone` is the run's own. `html` may return the report's
    page, if that is drawn elsewhere.
    """
    assessment = report.assessment
    log_predictions(run, alone, report.answers_plots[assessment.headline_part])
    files = {name: format_csv(table) for name, table in _collect_tables(report).items()}
    files[VERSIONS] = _as_json(_read_versions([*_LIBRARIES, *report.libraries]))
    run.log_files(files)
    _log_scores(run, logged_metrics(assessment, alone), [assessment.score_name, assessment.task.metric])
    run.log_files({REPORT_FILE: html() if html else report.html()})

    run.flush()  # other runs take the verdict for the sign that the scores are there
    with run.batched():
        run.tag(RunTags(split=assessment.split, verdict=assessment.verdict, doubt=assessment.doubt))
        run.tag(RunTags(score=format_headline(_as_logged(assessment, alone))))
        run.describe(f"Verdict: {assessment.verdict}. {report.sentence}")
    restate_other_runs(run.id)


def logged_metrics(judged: Assessment, alone: Assessment) -> dict[str, float]:
    """Return the metrics that a run logs."""
    return _as_logged(judged, alone).metrics()


def rebuild_report(run: PastRun, positive: str | None = None, prevalence: float | None = None) -> Report:
    """Return a run's report, with scores computed from its predictions.

    `positive` and `prevalence` take the place of the run's own.
    """
    assessment = judge_and_restate(run)
    if not run.logged_correction and len(run.runs_on_same_folds()) < 2:  # there is nothing to correct for
        assessment = replace(assessment, correction=None)
    assessment = _with_screening(run, assessment, positive, prevalence)
    influence = _read_table(run, _INFLUENCE_FILE)
    return Report(
        f"the stored {run.tags.model}" if run.is_evaluation else run.tags.model,
        run.corpus_title,
        assessment,
        assessment.notes() + _describe_changed_interval(run, assessment),
        config="",
        importances=influence.set_index("feature")["share"] if len(influence) else None,
        effects=_read_table(run, _CUES_FILE),
    )


def _as_logged(judged: Assessment, alone: Assessment) -> Assessment:
    """Keep a correction only if the run was chosen, as the correction for its rivals changes with every new run."""
    return replace(alone, correction=judged.correction if alone.correction else None)


def _as_json(value: object) -> str:
    """Return the text of a JSON artifact."""
    return json.dumps(value, indent=2, ensure_ascii=False)


def _collect_tables(report: Report) -> dict[str, pd.DataFrame]:
    tables = {}
    if len(report.effects):
        tables[_CUES_FILE] = report.effects
    if report.errors:
        tables["subjects.csv"] = report.errors.subjects
        tables["errors.csv"] = report.errors.errors
    if report.clip_counts:
        tables["score_by_clips.csv"] = report.clip_counts.scores
    if len(report.masks):
        tables["masks.csv"] = report.masks
    if report.importances is not None:
        tables[_INFLUENCE_FILE] = report.importances.rename_axis("feature").reset_index(name="share")
    return tables


def _log_scores(run: Run, metrics: Mapping[str, float], headline_metrics: Iterable[str]) -> None:
    """Log all metrics to the run, and the headline scores to its model too."""
    headlines = []
    for part, metric in product(("test", "cv", "corrected"), headline_metrics):
        score_name = f"{part}_{metric}"
        headlines += [score_name, f"{score_name}_low", f"{score_name}_high"]
    run.log_metrics({name: value for name, value in metrics.items() if name in headlines}, of_model=bool(run.model_id))
    run.log_metrics({name: value for name, value in metrics.items() if name not in headlines})


def _read_versions(libraries: Iterable[str]) -> dict[str, str]:
    versions = {"Python": platform.python_version()}
    for name in libraries:
        with suppress(PackageNotFoundError):  # `mlflow run` uses this project without installing it
            versions[name] = version(name)
    return versions


def _with_screening(run: PastRun, assessment: Assessment, positive: str | None, prevalence: float | None) -> Assessment:
    """Return the assessment for the positive class asked for, or else for the run's own, if it has one."""
    task = assessment.task
    predictions = assessment.predictions
    if isinstance(task, Classification) and "threshold" in predictions:
        task = replace(task, threshold=float(predictions["threshold"].mean()))

    logged_class = task.recorded.get("positive") or run.params.get("positive", "")
    chosen_class = task.with_positive_class(positive or logged_class, prevalence).recorded.get("positive")
    if not chosen_class:
        return assessment
    logged_prevalence = assessment.prevalence if casefold(chosen_class) == casefold(logged_class) else None
    predictions = predictions.assign(positive=chosen_class)
    return replace(assessment, predictions=predictions, prevalence=prevalence or logged_prevalence)


def _describe_changed_interval(run: PastRun, assessment: Assessment) -> list[str]:
    """Return a note if the release that logged the run computed other intervals."""
    name = f"{assessment.headline_part}_{run.tags.metric}"
    if name not in run.metrics:  # a cohort of one class
        return []
    low = run.metrics[f"{name}_low"]
    high = run.metrics[f"{name}_high"]
    if abs(low - assessment.by_clip.headline.score.low) < 1e-6:
        return []
    return [f"Intervals are by this release's method. The run logged {low:.3f} to {high:.3f}."]


def _read_table(run: PastRun, name: str) -> pd.DataFrame:
    content = run.artifact(name)
    if not content:
        return pd.DataFrame()
    text_columns = {"feature": "str", "name": "str", "class": "str"}
    return pd.read_csv(io.BytesIO(content), dtype=text_columns, keep_default_na=False, na_values=[""])
