"""`cry auto`: audits a corpus, searches features and models within a time limit, and gives one winner."""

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
from cry_experiments.evaluation.correction import COMPARISONS_METRIC, Correction, compute_correction
from cry_experiments.evaluation.ensembles import average_predictions, choose_members
from cry_experiments.evaluation.predictions import part_of
from cry_experiments.evaluation.task import score_predictions
from cry_experiments.reports.description import stress_table
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.tracking.history import PastRun, find_run, find_tagged_runs
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.runs import Run, name_launcher_run, new_run
from cry_experiments.tuning.families import choose_model_families
from cry_experiments.workflows.audit import audit
from cry_experiments.workflows.candidates import Candidates
from cry_experiments.workflows.ensemble import ensemble, require_several_folds
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.resuming import Identity
from cry_experiments.workflows.sweep import Sweep
from cry_experiments.workflows.train import train_in_run
from feature_store.errors import InputError
from feature_store.runtime.files import short_digest

_TIME_TO_TRAIN, _TIME_TO_REFINE, _TIME_FOR_A_STUDY = 0.75, 0.6, 0.04
"""Shares: of all the time, of what training leaves, and of all the time."""
_SECONDS_TO_CONCLUDE = 15


@dataclass(frozen=True)
class Auto(Sweep):
    tried: pd.DataFrame = field(repr=False)
    stress: pd.DataFrame = field(repr=False)

    def summary(self) -> Summary:
        yield self.tried
        yield from [self.stress] * bool(len(self.stress))
        yield from self.notes
        yield Headline(f"\n{self.sentence}\n")
        yield f"Verdict: {self.verdict}"
        yield f"Search run {self.run_id}, winner {self.best_run_id}. Next: cry register"


def auto(config: Config, minutes: float) -> Auto:
    if not 0 < minutes < float("inf"):
        raise InputError(f"--minutes is {minutes:g}. Give a number above 0.")
    plain = config.model_copy(update=dict.fromkeys(FINAL_MODEL_OPTIONS))
    try:
        with time_limit(minutes * 60 - min(_SECONDS_TO_CONCLUDE, minutes * 10)):
            first, noise = _first_experiment(config)
            with _parent_run(first, noise, config, minutes) as parent, parent.nesting():
                candidates = Candidates(parent, plain, first)
                _search(candidates, minutes)
                return _conclude(candidates, config)
    except OutOfTime:
        raise InputError(
            f"{minutes:g} minutes are too few for a first model on this corpus. "
            "What was extracted is kept: run the command again, with more --minutes."
        ) from None


def _first_experiment(config: Config) -> tuple[Experiment, str]:
    """Meets any mistake in the options now, as in the search it would only cost a candidate.

    The second value tells which recordings of noise are given.
    """
    first = Experiment.of(config.without_augmentation().model_copy(update={"model": "linear_svc"}))
    require_several_folds(len(first.folds.numbers))
    if first.corpus.kind == "table":
        first.augmented(config)
    augmentation = Augmentation.of(config, open_feature_store(first.workers))
    augmentation.check_noise(first.corpus)
    replace(first, augmentation=augmentation).make_stress_test()
    return first, str(augmentation.noise)


@contextmanager
def _parent_run(first: Experiment, noise: str, config: Config, minutes: float) -> Iterator[Run]:
    """Starts the search's run, or reopens the one that the same corpus and options had."""
    asked = {name: getattr(config, name) for name in ("augment", "copies", "noise")}
    asked["features"] = config.features and first.config.features
    options = {name: value for name, value in (first.config.options() | asked).items() if value is not None}
    options = {name: value for name, value in options.items() if name not in ("model", *FINAL_MODEL_OPTIONS)}
    identity = Identity.of(first)
    tags = RunTags(auto=short_digest([identity.fits, identity.checks, asked, noise]))
    if earlier := find_tagged_runs(config.experiment, tags):
        name_launcher_run("resume")
        parent = Run(earlier[-1].client, earlier[-1].id)
        say(f"Going on with the search in run {parent.id}.")
    else:
        parent = new_run(f"auto {first.corpus.source.name}", "auto", config.experiment, tags)
    try:
        lock = FileLock(checkpoints_folder() / f"{parent.id}.lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"This search is running already, as run {parent.id}. Wait for it, or stop it.") from None
    with lock, parent.reopen().ending():
        for child in find_tagged_runs(config.experiment, RunTags(search=parent.id)):
            Run(parent.client, child.id).end_if_abandoned()
        parent.log_params(options | {"minutes": minutes})
        parent.log_corpus(first.corpus, "tuning")
        yield parent


def _search(candidates: Candidates, minutes: float) -> None:
    config = candidates.config
    families = choose_model_families(candidates.first.corpus.kind == "table", config.features)
    with time_share(_TIME_TO_TRAIN):
        if not any((run.tags.kind, run.status) == ("audit", "FINISHED") for run in candidates.children):
            audited = audit(config).report
            # Its quick model's score is no verdict on the corpus: the search gives that.
            for line in [audited.sentence, *audited.concerns()] if audited.objection else audited.concerns():
                say(line)
        for family in families:
            candidates.train(family)
    with time_share(_TIME_TO_REFINE):
        candidates.augment(families)
        candidates.tune(_TIME_FOR_A_STUDY * minutes * 60)


def _conclude(candidates: Candidates, config: Config) -> Auto:
    parent, families = candidates.parent, list(candidates.by_family().values())
    if not families:
        step, reason = next(iter(candidates.passed_over.items()))
        raise InputError(f"No model could be trained. The first was {step}. {reason}")
    # A tuned run stands for each of its study's trials, any of which another draw of subjects might have preferred.
    tried = [[(run, own) for run in family for own in run.trials() or [run]] for family in families]
    places, correction = choose_members([[part_of(own.predictions, "cv") for _, own in each] for each in tried])
    members = [tried[family][variant][0] for family, variant in places]
    scores = score_predictions(part_of(average_predictions([run.predictions for run in members]), "cv"))
    rivals = [own.cv_scores.counts for run in candidates.runs for own in run.trials() or [run]]
    correction = correction.at_least(Correction(comparisons=compute_correction(scores.counts, rivals).comparisons))
    can_lose = candidates.first.corpus.kind == "audio" and correction.interval(scores.counts).low > scores.chance
    total = len(rivals)

    notes = [f"Passed over {step}. {reason}" for step, reason in candidates.passed_over.items()]
    winner = _winner(parent, members, config.model_copy(update={"stress": can_lose or None}), correction, total, notes)
    assessment, metric = judge_and_restate(winner), winner.tags.metric
    steps = [run.tags.step for run in members]
    sentence = assessment.sentence(steps[0] if len(steps) == 1 else f"an ensemble of {len(steps)}", winner.corpus_title)
    notes.append(f"The correction allows for {count_noun(total, 'model')}, and for the choice of members among them.")
    if len(candidates.runs) > sum(map(len, families)) and any(run.is_augmented for run in members):
        notes.append("Augmented runs were preferred, even where plain ones score more. They hold in another room.")
    table = pd.DataFrame(
        {
            "Candidate": run.tags.step,
            f"cv_{metric}": run.score,
            "Augmented": "yes" if run.is_augmented else "no",
            "In the winner": "yes" if run.tags.step in steps else "",
            "Run": run.id[:8],
        }
        for run in sorted(candidates.runs, key=lambda run: -run.score)
    )
    metrics = assessment.metrics()
    notes += candidates.first.notes + assessment.notes()
    parent.log_files({"candidates.csv": format_csv(table)})
    corrected = {name: value for name, value in metrics.items() if name.startswith(("corrected_", COMPARISONS_METRIC))}
    parent.log_metrics(corrected | {f"best_cv_{metric}": winner.score}, step=total)
    parent.tag(RunTags(verdict=assessment.verdict, split=assessment.split, winner=winner.id))
    links = {"The winner": winner.page, "All candidates": parent.page("candidates.csv")}
    parent.describe(f"Verdict: {assessment.verdict}. {sentence}", notes, links)
    return Auto(
        parent.id,
        winner.id,
        find_run(parent.id).name,
        total,
        assessment.verdict,
        metrics,
        {"members": steps},
        None,
        sentence,
        notes,
        table,
        stress_table(assessment),
    )


def _winner(
    parent: Run, members: list[PastRun], config: Config, correction: Correction, candidates: int, notes: list[str]
) -> PastRun:
    """Makes its run, unless an earlier command has made the same one."""
    options = {name: getattr(config, name) for name in FINAL_MODEL_OPTIONS}
    choice = short_digest([[run.id for run in members], candidates, options])
    if earlier := find_tagged_runs(config.experiment, RunTags(choice=choice)):
        return earlier[-1]
    try:
        run_id = _trained(parent, members, config, correction)
    except OutOfTime:
        notes += ["There was no time for a stress test. The same command, run again, adds it."] * bool(config.stress)
        with without_time_limit():
            plain = config.model_copy(update={"stress": None, "stress_noise": None})
            run_id, choice = _trained(parent, members, plain, correction), "without a stress test"
    Run(parent.client, run_id).tag(RunTags(choice=choice))
    return find_run(run_id)


def _trained(parent: Run, members: list[PastRun], config: Config, correction: Correction) -> str:
    if len(members) > 1:
        return ensemble([run.id for run in members], config, correction).run_id
    options = {name: getattr(config, name) for name in FINAL_MODEL_OPTIONS}
    experiment = Experiment.of(members[0].config.with_runtime_of(config).model_copy(update=options))
    with parent.sibling(experiment.run_name("winner"), "train").ending() as run:
        return train_in_run(run, experiment, correction).run_id
