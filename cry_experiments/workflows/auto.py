"""`cry auto`: audits a corpus, searches features and models within a time limit, and gives one winner."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pandas as pd
from filelock import FileLock, Timeout

from cry_experiments.common.deadline import OutOfTime, time_limit, time_share, without_time_limit
from cry_experiments.common.paths import checkpoints_folder, open_feature_store
from cry_experiments.common.progress import say
from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.config import FINAL_MODEL_OPTIONS, Config
from cry_experiments.data.augmentation import Augmentation
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.correction import COMPARISONS_METRIC, Correction, compute_correction
from cry_experiments.evaluation.ensembles import average_predictions, choose_members
from cry_experiments.evaluation.predictions import part_of
from cry_experiments.evaluation.subjects import score_by_unit
from cry_experiments.reports.description import format_headline, stress_table
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.tracking.history import PastRun, find_run, find_tagged_runs
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.cross_validation import cv_scores
from cry_experiments.tuning.families import choose_model_families
from cry_experiments.workflows.audit import audit
from cry_experiments.workflows.candidates import Candidates
from cry_experiments.workflows.ensemble import ensemble, require_several_folds
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.resources import name_launcher_run
from cry_experiments.workflows.resuming import Identity
from cry_experiments.workflows.sweep import Sweep
from cry_experiments.workflows.train import train_in_run
from feature_store.errors import InputError
from feature_store.runtime.files import short_digest

_TRAINING_SHARE = 0.75  # of all the time
_AUGMENTING_SHARE = 0.9  # of the time that training leaves
_REFINING_SHARE = 0.5  # of the time that augmenting leaves; the rest is for the stress test
_STUDY_SHARE = 0.04  # of all the time, for each study
_SECONDS_TO_CONCLUDE = 15


@dataclass(frozen=True)
class Auto(Sweep):
    """A finished search. `trials` counts the models that were tried, and `best_settings` names the winner's members."""

    tried: pd.DataFrame = field(repr=False)
    """The candidates, the best first."""
    stress: pd.DataFrame = field(repr=False)
    """The winner's stress test. It is empty if there was none."""

    def summary(self) -> Summary:
        yield self.tried
        if len(self.stress):
            yield self.stress
        yield from self.notes
        yield Headline(f"\n{self.sentence}\n")
        yield f"Verdict: {self.verdict}"
        yield f"Search run {self.run_id}, winner {self.best_run_id}. Next: cry register"


@dataclass(frozen=True)
class _Choice:
    """The candidates that make up the winner."""

    members: list[PastRun]
    correction: Correction
    """What the winner's score owes to the choosing."""
    models_tried: int
    beats_chance: bool


def auto(config: Config, minutes: float) -> Auto:
    """Start or resume a search, and return its winner within the time."""
    if not 0 < minutes < math.inf:
        raise InputError(f"--minutes is {minutes:g}. Give a number above 0.")

    try:
        with time_limit(minutes * 60 - min(_SECONDS_TO_CONCLUDE, minutes * 10)):
            # Every candidate must have the clips and the folds of this experiment.
            reference = Experiment.of(config.without_augmentation().model_copy(update={"model": "linear_svc"}))
            augmentation = _check_options(reference, config)
            with _open_search_run(reference, augmentation, config, minutes) as parent, parent.nesting():
                ignored = {"ignore_columns": reference.config.ignore_columns}  # these include a table's covariates
                candidates = Candidates(parent, config.without_final_options().model_copy(update=ignored), reference)
                _search(candidates, minutes)
                return _conclude(candidates, config)
    except OutOfTime:
        raise InputError(
            f"{minutes:g} minutes are too few for a first model on this corpus. "
            "What was extracted is kept: run the command again, with more --minutes."
        ) from None


def _check_options(reference: Experiment, config: Config) -> Augmentation:
    """Validate the options before the search starts, where a mistake would only cost a candidate.

    Return the augmentation that they ask for.
    """
    require_several_folds(len(reference.folds.numbers))
    if reference.corpus.kind == "table":
        reference.augmented(config)  # this refuses the options that need audio
    augmentation = Augmentation.of(config, open_feature_store(reference.workers))
    augmentation.check_noise(reference.corpus)
    replace(reference, augmentation=augmentation).make_stress_test()
    return augmentation


@contextmanager
def _open_search_run(
    reference: Experiment, augmentation: Augmentation, config: Config, minutes: float
) -> Iterator[Run]:
    """Start the search's run, or reopen the one that had the same corpus and options."""
    # The reference has resolved these options. Where the user left them open, so does the search.
    requested = {name: getattr(config, name) for name in ("augment", "copies", "noise")}
    requested["features"] = config.features and reference.config.features
    identity = Identity.of(reference)
    tags = RunTags(auto=short_digest([identity.fits, identity.checks, requested, str(augmentation.noise)]))

    earlier = find_tagged_runs(config.experiment, tags)
    if earlier:
        name_launcher_run("resume")
        parent = Run(earlier[-1].client, earlier[-1].id)
        say(f"Going on with the search in run {parent.id}.")
    else:
        parent = new_run(f"auto {reference.corpus.source.name}", "auto", config.experiment, tags)

    try:
        lock = FileLock(checkpoints_folder() / f"{parent.id}.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"This search is running already, as run {parent.id}. Wait for it, or stop it.") from None

    with lock, parent.reopen().ending():
        for child in find_tagged_runs(config.experiment, RunTags(search=parent.id)):
            Run(parent.client, child.id).end_if_abandoned()
        options = reference.config.options() | requested
        unlogged = ("model", *FINAL_MODEL_OPTIONS)
        params = {name: value for name, value in options.items() if value is not None and name not in unlogged}
        parent.log_params(params | {"minutes": minutes})
        parent.log_corpus(reference.corpus, "tuning")
        yield parent


def _search(candidates: Candidates, minutes: float) -> None:
    """Audit the corpus, train the families and augment the promising ones. Tuning and slow families come last."""
    model_families = choose_model_families(candidates.reference.corpus.kind == "table", candidates.config.features)
    quick_families = [model_family for model_family in model_families if not model_family.is_slow]
    slow_families = [model_family for model_family in model_families if model_family.is_slow]

    with time_share(_TRAINING_SHARE):
        _audit_once(candidates)
        for model_family in quick_families:
            candidates.train(model_family)
    with time_share(_AUGMENTING_SHARE):
        candidates.augment(quick_families)
    with time_share(_REFINING_SHARE):
        candidates.tune(_STUDY_SHARE * minutes * 60)
        for model_family in slow_families:
            candidates.train(model_family)
        candidates.augment(slow_families)


def _audit_once(candidates: Candidates) -> None:
    if any(run.tags.kind == "audit" and run.status == "FINISHED" for run in candidates.children):
        return
    report = audit(candidates.config).report
    # The score of the audit's quick model is no verdict on the corpus: the search gives that.
    if report.objection:
        say(report.sentence)
    for concern in report.concerns():
        say(concern)


def _conclude(candidates: Candidates, config: Config) -> Auto:
    """Choose and train the winner, and log the outcome to the search's run."""
    parent = candidates.parent
    model_families = list(candidates.runs_by_model_family().values())
    if not model_families:
        step, reason = next(iter(candidates.passed_over.items()))
        raise InputError(f"No model could be trained. The first was {step}. {reason}")

    runs = candidates.runs
    choice = _choose_members(model_families, runs)
    wants_stress = candidates.reference.corpus.kind == "audio" and choice.beats_chance  # or it has nothing to lose
    notes = [f"Passed over {step}. {reason}" for step, reason in candidates.passed_over.items()]
    winner = _find_or_train_winner(parent, choice, config.model_copy(update={"stress": wants_stress or None}), notes)
    assessment = judge_and_restate(winner)

    notes.append(
        f"The correction allows for {count_noun(choice.models_tried, 'model')}, "
        "and for the choice of members among them."
    )
    some_were_replaced = len(runs) > sum(len(model_family) for model_family in model_families)
    if some_were_replaced and any(run.is_augmented for run in choice.members):
        notes.append("Augmented runs were preferred, even where plain ones score more. They hold in another room.")
    notes += candidates.reference.notes + assessment.notes()

    steps = [run.tags.step for run in choice.members]
    winner_name = steps[0] if len(steps) == 1 else f"an ensemble of {len(steps)}"
    result = Auto(
        run_id=parent.id,
        best_run_id=winner.id,
        study=find_run(parent.id).name,
        trials=choice.models_tried,
        verdict=assessment.verdict,
        metrics=assessment.metrics(),
        best_settings={"members": steps},
        best_trial=None,
        sentence=assessment.sentence(winner_name, winner.corpus_title),
        notes=notes,
        tried=_candidates_table(runs, steps, winner.score_name),
        stress=stress_table(assessment),
    )
    _log_outcome(parent, result, winner, assessment)
    return result


def _choose_members(model_families: list[list[PastRun]], all_runs: list[PastRun]) -> _Choice:
    """Take the best run of each good family, and work out the correction for having chosen them."""
    owners: list[list[PastRun]] = []
    predictions: list[list[pd.DataFrame]] = []
    for model_family in model_families:
        pairs = [(run, trial) for run in model_family for trial in _trials_or_run(run)]
        owners.append([run for run, _ in pairs])
        predictions.append([part_of(trial.predictions, "cv") for _, trial in pairs])
    places, correction = choose_members(predictions)
    members = [owners[family_index][variant_index] for family_index, variant_index in places]

    scores = score_by_unit(part_of(average_predictions([run.predictions for run in members]), "cv"))
    rivals = [trial.cv_scores.counts for run in all_runs for trial in _trials_or_run(run)]
    correction = correction.at_least(Correction(comparisons=compute_correction(scores.counts, rivals).comparisons))
    beats_chance = correction.interval(scores.counts).low > scores.chance
    return _Choice(members, correction, len(rivals), beats_chance)


def _trials_or_run(run: PastRun) -> list[PastRun]:
    """Return what a run stands for. Of a tuned run's trials, another draw of subjects might have preferred any."""
    return run.trials() or [run]


def _find_or_train_winner(parent: Run, choice: _Choice, config: Config, notes: list[str]) -> PastRun:
    """Return the winner's run, which an earlier command may have made. If time is too short, add that to `notes`."""
    options = {name: getattr(config, name) for name in FINAL_MODEL_OPTIONS}
    choice_tag = short_digest([[run.id for run in choice.members], choice.models_tried, options])
    earlier = find_tagged_runs(config.experiment, RunTags(choice=choice_tag))
    if earlier:
        return earlier[-1]

    try:
        run_id = _train_winner(parent, choice, config)
    except OutOfTime:
        if config.stress:
            notes.append("There was no time for a stress test. The same command, run again, adds it.")
        with without_time_limit():
            run_id = _train_winner(parent, choice, config.model_copy(update={"stress": None, "stress_noise": None}))
        choice_tag = "without a stress test"
    Run(parent.client, run_id).tag(RunTags(choice=choice_tag))
    return find_run(run_id)


def _train_winner(parent: Run, choice: _Choice, config: Config) -> str:
    """Join the members, or train the only one again with the options of the winner. Return the new run's id."""
    if len(choice.members) > 1:
        return ensemble([run.id for run in choice.members], config, choice.correction).run_id

    options = {name: getattr(config, name) for name in FINAL_MODEL_OPTIONS}
    experiment = Experiment.of(choice.members[0].config.with_runtime_of(config).model_copy(update=options))
    with parent.sibling(experiment.run_name("winner"), "train").ending() as run:
        return train_in_run(run, experiment, choice.correction).run_id


def _candidates_table(runs: list[PastRun], winning_steps: list[str], metric: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Candidate": run.tags.step,
            f"cv_{metric}": run.score,
            "Augmented": "yes" if run.is_augmented else "no",
            "In the winner": "yes" if run.tags.step in winning_steps else "",
            "Run": run.id[:8],
        }
        for run in sorted(runs, key=lambda run: -run.score)
    )


def _log_outcome(parent: Run, result: Auto, winner: PastRun, assessment: Assessment) -> None:
    parent.log_files({"candidates.csv": format_csv(result.tried)})
    metrics = {
        name: value for name, value in result.metrics.items() if name.startswith(("corrected_", COMPARISONS_METRIC))
    }
    metrics |= {f"best_{name}": score for name, score in cv_scores(assessment).items()}
    parent.log_metrics(metrics, step=result.trials)
    parent.tag(RunTags(verdict=result.verdict, split=assessment.split, winner=winner.id))
    parent.tag(RunTags(score=format_headline(assessment)))
    links = {"The winner": winner.page, "All candidates": parent.page("candidates.csv")}
    parent.describe(f"Verdict: {result.verdict}. {result.sentence}", result.notes, links)
