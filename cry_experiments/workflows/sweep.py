"""`cry sweep`: tunes a model with Optuna, and refits the winner."""

from dataclasses import dataclass, field
from typing import Any

from optuna.trial import FrozenTrial

from cry_experiments.config import resolve_config
from cry_experiments.evaluation.assessment import Assessment, Verdict
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.progress import results
from cry_experiments.reports.sweep_plots import history_plot, importances_plot, parallel_coordinates_plot
from cry_experiments.text import count, spreadsheet_csv
from cry_experiments.tracking.client import DEFAULT_EXPERIMENT, experiment_name
from cry_experiments.tracking.history import past_run
from cry_experiments.tracking.runs import Run
from cry_experiments.tracking.trials import SWEEP_TAG
from cry_experiments.tuning.search import Search
from cry_experiments.tuning.studies import Study
from cry_experiments.workflows.experiment import Experiment, from_scratch
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.studies import open_study, parent_run, run_trials
from cry_experiments.workflows.train import train_in
from cry_experiments.workflows.workers import workers_for
from feature_store.errors import InputError

DEFAULT_TRIALS = 30


@dataclass(frozen=True)
class Sweep(Result):
    run_id: str
    best_run_id: str
    study: str
    trials: int
    verdict: Verdict
    metrics: dict[str, float]
    best_settings: dict[str, Any]
    sentence: str = field(repr=False)

    def show(self) -> None:
        results.print(f"\n{self.sentence}\n", style="bold")
        settings = (
            f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in self.best_settings.items()
        )
        results.print(f"Best of {count(self.trials, 'trial')}: {' '.join(settings) or 'the default settings'}")
        results.print(f"Verdict: {self.verdict}")
        results.print(f"Study run {self.run_id}, winner {self.best_run_id}. Next: cry register", soft_wrap=True)


def sweep(
    model: str | None = None,
    *,
    trials: int | None = None,
    study: str | None = None,
    timeout: float | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str = "auto",
    experiment_name_: str | None = None,
    **options: Any,
) -> Sweep:
    """Settings given here are held fixed. Those of a preset or a config file are where the search starts."""
    experiment = Experiment.of(from_scratch(resolve_config(model, **options)), workers_for(jobs, cluster), device)
    fixed = [*(options.get("settings") or {}), *(["select"] if options.get("select") else [])]
    search = Search.of(experiment.model, experiment.config, fixed)
    total = min(trials or len(search.grid), len(search.grid)) or trials or DEFAULT_TRIALS
    place = "" if (within := experiment_name(experiment_name_)) == DEFAULT_EXPERIMENT else f" in {within}"
    name = study or (experiment.run_name(options.get("preset")) + place).replace(" ", "-")
    with open_study(name, experiment, search) as opened, parent_run(opened, experiment, experiment_name_) as parent:
        run_trials(opened, parent, experiment, total, timeout)
        with opened.turn():  # the first worker refits the winner, and the others find it
            return _conclude(opened, parent, experiment)


def _conclude(study: Study, parent: Run, experiment: Experiment) -> Sweep:
    best = study.best
    if best is None:
        raise InputError(f"Every trial of '{study.name}' failed. The last: {study.finished[-1].user_attrs['error']}")
    corrected, _ = past_run(best.user_attrs["run_id"]).corrected()
    experiment = experiment.with_model(experiment.model.changed(best.params))
    winner = past_run(_refit(study, parent, experiment, best, corrected))
    assessment = Assessment(winner.predictions, experiment.split.kind, corrected, experiment.split.doubt)
    sentence = assessment.sentence(f"the best {experiment.model.name}", experiment.corpus.source.title)

    history = study.history()
    files: dict[str, str | bytes] = {
        "best_config.yaml": experiment.config.to_yaml(),
        "trials.csv": spreadsheet_csv(history.reset_index()),
        "history.png": history_plot(history, corrected, assessment.parts["cv"].chance),
        "importances.png": importances_plot(study.importances()),
        "parallel_coordinates.png": parallel_coordinates_plot(history),
    }
    parent.log_files(files)
    parent.log_metrics({**corrected.metrics("corrected_uar"), "best_cv_uar": best.value or 0}, step=len(history))
    parent.set_tags({"cry.verdict": assessment.verdict, "cry.split": experiment.split.kind, "cry.winner": winner.id})
    parent.describe(sentence)
    metrics = assessment.metrics()
    return Sweep(parent.id, winner.id, study.name, len(history), assessment.verdict, metrics, best.params, sentence)


def _refit(study: Study, parent: Run, experiment: Experiment, best: FrozenTrial, corrected: Estimate) -> str:
    """The winner's run id. A study with no new trials keeps its winner."""
    earlier = study.recall("winner")
    if earlier and earlier["trials"] == len(study.finished) and past_run(earlier["run_id"]).status == "FINISHED":
        return earlier["run_id"]
    tags = {SWEEP_TAG: parent.id, "cry.best_trial": str(best.number)}
    with parent.sibling(experiment.run_name("tuned"), "train", tags).ending() as run:
        train_in(run, experiment, corrected)
    study.remember("winner", {"run_id": run.id, "trials": len(study.finished)})
    return run.id
