"""Logging a study's trials to MLflow, each as a child of the study's run."""

from collections.abc import Collection
from dataclasses import dataclass

from optuna.trial import TrialState

from cry_experiments.common.progress import ProgressEvent
from cry_experiments.config import Config
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.subjects import name_score, unit_of
from cry_experiments.evaluation.task import task_from_labels
from cry_experiments.reports.description import format_headline, format_score
from cry_experiments.reports.plots import plot_answers
from cry_experiments.reports.run_record import RunTags
from cry_experiments.splitting.folds import Folds
from cry_experiments.tracking.history import search_runs
from cry_experiments.tracking.results import log_config, log_fit_settings, log_predictions, log_progress
from cry_experiments.tracking.runs import Run, as_mlflow_tags, as_query, tag_name
from cry_experiments.tuning.trials import TrialRun

_ONLY_AS_MEANS = ("batch_accuracy", "batch_precision", "batch_recall", "batch_f1", "learning_rate", "momentum")
"""Curves that a trial logs as the mean of its folds. Each fold's own would be most of the store."""
_MAX_ERROR_LENGTH = 2000


@dataclass(frozen=True)
class TrialLog:
    """The observer of a `TrialRunner` that logs each trial under the run `parent`. `study` is the study's name."""

    parent: Run
    study: str
    config: Config
    folds: Folds

    @property
    def metric(self) -> str:
        return task_from_labels(self.folds.clips["label"]).metric

    @property
    def score_name(self) -> str:
        """The name of the score that the study maximises, such as `uar` or `subject_uar`."""
        return name_score(self.metric, unit_of(self.folds.clips))

    def started(self, trial_run: TrialRun) -> None:
        """Open the trial's run, and log its settings."""
        run = self._open_run(trial_run.trial.number)
        trial_run.trial.set_user_attr("run_id", run.id)
        settings = trial_run.model.active_settings if trial_run.model else trial_run.trial.params
        log_config(run, self.config.model_copy(update={"settings": settings}))

    def ended(self, trial_run: TrialRun) -> None:
        """Log the trial's outcome, and end its run."""
        trial = trial_run.trial
        run = Run(self.parent.client, trial.user_attrs["run_id"])
        with run.batched():
            run.tag(RunTags(folds=self.folds.fingerprint, metric=self.metric, unit=unit_of(self.folds.clips)))
            run.set_tags({tag_name("trial_state"): trial_run.state.name.lower()})
        if trial_run.state == TrialState.FAIL:
            run.rename(f"trial {trial.number} failed")
            trial.set_user_attr("error", trial_run.error)
            run.describe(trial_run.error[:_MAX_ERROR_LENGTH])
            run.end("FAILED")
            return

        run.log_metrics({"folds_scored": len(trial_run.fits)})
        if trial_run.fits:
            self._log_folds(run, trial_run)
        if trial_run.state == TrialState.PRUNED:
            _log_epochs(run, self.folds.numbers[len(trial_run.fits)], trial_run.pruned_epochs)
            run.rename(f"trial {trial.number} pruned")
            run.describe(f"Pruned {trial_run.why_pruned}. It belongs to the study {self.study}.")
        run.end("FINISHED")

    def _open_run(self, number: int) -> Run:
        """Start a trial's run, or reopen the one that it had before it was interrupted."""
        name = f"trial {number}"
        sweep_tags = RunTags(sweep=self.parent.id)
        query = f"{as_query(sweep_tags)} and tags.`{tag_name('trial')}` = '{number}'"
        earlier = list(search_runs(self.parent.client, self.parent.experiment_id, query))
        if not earlier:
            return self.parent.child(name, "trial", as_mlflow_tags(sweep_tags) | {tag_name("trial"): str(number)})
        run = Run(self.parent.client, earlier[0].id).reopen()
        run.rename(name)
        return run

    def _log_folds(self, run: Run, trial_run: TrialRun) -> None:
        for fold, fit in trial_run.fits.items():
            _log_epochs(run, fold, fit.events)
        mean_curves = trial_run.mean_curves().filter(["train_loss", *_ONLY_AS_MEANS])
        for epoch, means in mean_curves.to_dict("index").items():
            run.log_metrics(means, step=epoch)

        log_fit_settings(run, trial_run.resolved, trial_run.fits[self.folds.numbers[0]].class_weights)
        run.log_metrics({f"running_{self.score_name}": trial_run.score, "fold_seconds": trial_run.fold_seconds})

        assessment = Assessment(trial_run.predictions, self.folds.kind, doubt=self.folds.doubt)
        folds_scored = f"{len(trial_run.fits)} of {len(self.folds.numbers)} folds"
        title = f"Trial {trial_run.trial.number}, {folds_scored}"
        log_predictions(run, assessment, plot_answers(assessment.headline, title))
        if trial_run.state == TrialState.COMPLETE:  # a score on some folds would mislead beside those on all
            run.log_metrics(assessment.metrics())
            run.tag(RunTags(score=format_headline(assessment)))
        else:
            run.tag(RunTags(score=format_score(f"on {folds_scored}", trial_run.score)))


def end_unfinished_runs(parent: Run, elsewhere: Collection[str] = ()) -> None:
    """End the runs that an interrupted or killed sweep left behind, but not those in progress `elsewhere`."""
    query = f"{as_query(RunTags(sweep=parent.id))} and attributes.status = 'RUNNING'"
    for run in list(search_runs(parent.client, parent.experiment_id, query)):
        if run.id not in elsewhere:
            parent.client.set_terminated(run.id, "KILLED")


def _log_epochs(run: Run, fold: int, events: list[ProgressEvent]) -> None:
    for event in events:
        metrics = {name: value for name, value in event.metrics.items() if name not in _ONLY_AS_MEANS}
        log_progress(run, fold, event._replace(metrics=metrics))
