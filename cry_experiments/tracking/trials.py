"""A study as one parent run, and each of its trials as a child."""

from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean

from optuna.trial import TrialState

from cry_experiments.config import Config
from cry_experiments.corpus.splits import Split
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.plots import confusion_plot
from cry_experiments.tracking.history import search
from cry_experiments.tracking.results import log_class_weights, log_config, log_epoch, log_predictions
from cry_experiments.tracking.runs import Run
from cry_experiments.training.trials import Attempt

SWEEP_TAG = "cry.sweep"
"""On every run that a sweep makes besides its parent: the parent's id."""


@dataclass(frozen=True)
class TrialLog:
    parent: Run
    study: str
    config: Config
    split: Split

    def started(self, attempt: Attempt) -> None:
        tags = {SWEEP_TAG: self.parent.id, "cry.trial": str(attempt.trial.number)}
        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        if earlier := next(search(self.parent.client, self.parent.experiment_id, query), None):
            run = Run(self.parent.client, earlier.id).reopen()
        else:
            run = self.parent.child(f"{self.study} trial {attempt.trial.number}", "trial", tags)
        attempt.trial.set_user_attr("run_id", run.id)
        settings = attempt.model.model_dump(mode="json") if attempt.model else attempt.trial.params
        log_config(run, self.config.model_copy(update={"settings": settings}))

    def ended(self, attempt: Attempt) -> None:
        run = Run(self.parent.client, attempt.trial.user_attrs["run_id"])
        run.set_tags({"cry.folds": self.split.fingerprint, "cry.trial_state": attempt.state.name.lower()})
        if attempt.state == TrialState.FAIL:
            attempt.trial.set_user_attr("error", attempt.error)
            run.describe(attempt.error[:2000])
            run.end("FAILED")
            return
        for fold, fit in attempt.fits.items():
            for epoch in fit.epochs:
                log_epoch(run, fold, epoch)
        for number, loss in attempt.mean_loss().items():
            run.log_metrics({"train_loss": loss}, number)
        log_class_weights(run, next(iter(attempt.fits.values())).class_weights)
        run.log_metrics({"running_uar": attempt.uar, "folds_scored": len(attempt.fits)})
        run.log_metrics({"fold_seconds": fmean(fit.seconds for fit in attempt.fits.values())})
        assessment = Assessment(attempt.predictions, self.split.kind)
        title = f"Trial {attempt.trial.number}, {len(attempt.fits)} of {len(self.split.folds)} folds"
        log_predictions(run, assessment, confusion_plot(assessment.headline, title))
        if attempt.state == TrialState.COMPLETE:  # a score on some folds would mislead beside those on all
            run.log_metrics(assessment.metrics())
        run.end("FINISHED")


def end_unfinished_runs(parent: Run, elsewhere: Collection[str] = ()) -> None:
    """Those that an interrupted or killed sweep left behind, and not those in progress `elsewhere`."""
    query = f"tags.`{SWEEP_TAG}` = '{parent.id}' and attributes.status = 'RUNNING'"
    for run in list(search(parent.client, parent.experiment_id, query)):
        if run.id not in elsewhere:
            parent.client.set_terminated(run.id, "KILLED")
