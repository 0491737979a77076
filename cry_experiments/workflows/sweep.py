"""`cry sweep`: tunes a model with Optuna, and refits the winner."""

from dataclasses import dataclass, field
from typing import Any

from optuna.trial import FrozenTrial

from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.data.augmentation import NONE
from cry_experiments.data.sources import locate
from cry_experiments.evaluation.correction import COMPARISONS_METRIC, Correction
from cry_experiments.evaluation.verdict import Verdict
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.sweep_plots import plot_history, plot_parallel_coordinates, plot_setting_importances
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.tracking.client import DEFAULT_EXPERIMENT, connect, resolve_experiment_name
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.runs import Run
from cry_experiments.tuning.search import Search
from cry_experiments.tuning.studies import Study
from cry_experiments.workflows.experiment import Experiment, load_configured_model, require_from_scratch
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.resuming import Identity
from cry_experiments.workflows.studies import open_parent_run, open_study, run_trials
from cry_experiments.workflows.train import train_in_run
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
    """Those that were searched, with `auto` as the number that it stood for."""
    best_trial: int | None
    sentence: str = field(repr=False)
    notes: list[str] = field(repr=False)

    def summary(self) -> Summary:
        yield from self.notes
        yield Headline(f"\n{self.sentence}\n")
        yield _winning_line(self.best_trial, self.trials, self.best_settings)
        yield f"Verdict: {self.verdict}"
        yield f"Study run {self.run_id}, winner {self.best_run_id}. Next: cry register"


def sweep(config: Config, trials: int | None, study: str | None, timeout: float | None) -> Sweep:
    model = load_configured_model(require_from_scratch(config))
    search = Search.of(model, config)
    total = min(trials or len(search.grid), len(search.grid)) or trials or DEFAULT_TRIALS
    connect()
    place = None if (within := resolve_experiment_name(config.experiment)) == DEFAULT_EXPERIMENT else f"in {within}"
    name = study or " ".join(filter(None, [model.short_name, config.preset, locate(config.data).name, place])).replace(
        " ", "-"
    )
    with open_study(name, search, config) as opened:
        opened.restore_old_defaults(config)
        as_it_began = {
            name: getattr(config, name) or opened.identity.get(name) for name in ("hear", "level", "augment")
        }
        if as_it_began["augment"] != NONE:
            as_it_began["copies"] = config.copies or int(opened.identity.get("copies", 0)) or None
        experiment = Experiment.of(config.model_copy(update=as_it_began), opened.search.start)
        experiment.make_stress_test()  # so that a mistake in its options is met before the trials
        with open_parent_run(opened, experiment, config.experiment) as parent:
            run_trials(opened, parent, experiment, total, timeout)
            with opened.turn():  # the first worker refits the winner, and the others find it
                return _conclude(opened, parent, experiment)


def _conclude(study: Study, parent: Run, experiment: Experiment) -> Sweep:
    best = study.best
    if best is None:
        raise InputError(f"Every trial of '{study.name}' failed. The last: {study.finished[-1].user_attrs['error']}")
    experiment = experiment.with_model(experiment.model.changed(best.params))
    winner = find_run(_refit(study, parent, experiment, best))
    assessment = judge_and_restate(winner)
    correction, metric = assessment.correction or Correction(), assessment.task.metric
    corrected = correction.interval(assessment.verdict_parts["cv"].counts)
    sentence = assessment.sentence(f"the best {experiment.model.short_name}", experiment.corpus.source.title)

    history = study.history()
    files: dict[str, str | bytes] = {
        "best_config.yaml": experiment.config.to_yaml(),
        "trials.csv": format_csv(history.reset_index().rename(columns={"score": f"cv_{metric}"})),
        "history.png": plot_history(history, corrected, assessment.parts["cv"].chance, f"cv_{metric}"),
        "importances.png": plot_setting_importances(study.importances(), f"cv_{metric}"),
        "parallel_coordinates.png": plot_parallel_coordinates(history, f"cv_{metric}"),
    }
    parent.log_files(files)
    metrics = {f"best_cv_{metric}": best.value or 0, COMPARISONS_METRIC: correction.comparisons}
    parent.log_metrics(corrected.metrics(f"corrected_{metric}") | metrics, step=len(history))
    parent.tag(RunTags(verdict=assessment.verdict, split=assessment.split, winner=winner.id, best_trial=best.number))
    settings, verdict = study.settings_of(best), assessment.verdict
    parent.describe(
        f"Verdict: {verdict}. {sentence}",
        [_winning_line(best.number, len(history), settings)],
        {f"The winner: trial {best.number}, refitted": winner.page, "All trials": parent.page("trials.csv")},
    )
    metrics, notes = assessment.metrics(), experiment.notes + assessment.notes()
    return Sweep(
        parent.id, winner.id, study.name, len(history), verdict, metrics, settings, best.number, sentence, notes
    )


def _winning_line(number: int | None, trials: int, settings: dict[str, Any]) -> str:
    texts = (
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in settings.items()
    )
    return f"Trial {number} is the best of {count_noun(trials, 'trial')}: {' '.join(texts)}"


def _refit(study: Study, parent: Run, experiment: Experiment, best: FrozenTrial) -> str:
    """Gives the winner's run id. A study keeps its winner while it has no new trials and the experiment is the same."""
    earlier = study.get_attribute("winner") or {}
    now = {"trials": len(study.finished), "identity": Identity.of(experiment).fingerprint}
    if now.items() <= earlier.items() and find_run(earlier["run_id"]).status == "FINISHED":
        return earlier["run_id"]
    tags = RunTags(sweep=parent.id, best_trial=best.number)
    with parent.sibling(experiment.run_name("tuned"), "train", tags).ending() as run:
        train_in_run(run, experiment, Correction())
    study.set_attribute("winner", now | {"run_id": run.id})
    return run.id
