"""`cry register`: makes a version of a run's model, and the champion if it has earned that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cry_experiments.common.progress import say
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import Estimate, difference_interval
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.reports.pairing import Pairing
from cry_experiments.reports.terminal import Summary
from cry_experiments.tracking.history import PastRun, find_trained_run, find_trained_runs
from cry_experiments.tracking.registry import CHAMPION, RegisteredModel, Version, registered_scores
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.verdicts import choose, current_verdict, has_lost_its_search, rank_runs
from cry_experiments.web.wording import parse_meanings
from cry_experiments.workflows.resources import name_launcher_run
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError


@dataclass(frozen=True)
class Registration(Result):
    """A version of a registered model, and whether it became the champion."""

    name: str
    version: int
    run_id: str
    aliases: list[str]
    verdict: Verdict
    metrics: dict[str, float]
    """The cross-validated score, followed by any score corrected for selection and the ends of its interval."""
    objection: str | None
    """Why it isn't the champion, or wouldn't be without force."""
    evidence: list[str]
    """If the champion was scored on another corpus: how the two compare on what they share, and what has changed."""
    corrected: Estimate | None = field(default=None, repr=False)
    matching: str | None = field(default=None, repr=False)
    """What its matched test showed."""

    def summary(self) -> Summary:
        yield f"Run {self.run_id} is version {self.version} of {self.name}."
        metric = next(iter(self.metrics))
        correction = f"; corrected for selection {self.corrected}" if self.corrected else ""
        yield f"{metric} {self.metrics[metric]:.3f}{correction}."
        if self.matching:
            yield self.matching
        yield f"Verdict: {self.verdict}"
        yield from self.evidence

        if CHAMPION in self.aliases:
            yield f"It is the champion, although {self.objection}." if self.objection else "It is the champion."
            yield f"Next: cry predict models:/{self.name}@{CHAMPION} FILES"
        else:
            yield f"It is not the champion: {self.objection}. --force overrides this."
            yield f"Next: cry predict models:/{self.name}/{self.version} FILES"


def register(
    run_id: str | None,
    name: str | None,
    force: bool,
    experiment: str | None,
    meanings: Mapping[str, str] | Sequence[str] | None,
) -> Registration:
    """Register the model of a run or, without an id, that of the experiment's best run."""
    name_launcher_run("register")
    run = find_trained_run(run_id) if run_id else _find_best_run(experiment)
    if run.tags.verdict == "leaky" and not force:
        raise InputError(f"Run {run.id} has subjects on both sides of its split. Train again without --split clip.")
    if run.tags.not_stored:
        raise InputError(f"Run {run.id} has no model, because {run.tags.not_stored}.")

    assessment = judge_and_restate(run)
    meanings = parse_meanings(meanings, assessment.task.classes)
    default_name = "cry-demo" if run.tags.synthetic else "cry-classifier"
    registered = RegisteredModel(name or default_name)
    version = registered.register_run(run, assessment, meanings)
    objection, evidence = _challenge(run, assessment, registered.champion())
    if force or objection is None:
        version = registered.set_champion(version)

    return Registration(
        name=registered.name,
        version=version.number,
        run_id=run.id,
        aliases=version.aliases,
        verdict=assessment.verdict,
        metrics=registered_scores(run, assessment),
        objection=objection,
        evidence=evidence,
        corrected=assessment.corrected,
        matching=assessment.matching_sentence,
    )


def _find_best_run(experiment: str | None) -> PastRun:
    """Return the experiment's best run on today's corpus. Any other runs must be on earlier versions of that."""
    runs_by_kind: dict[object, list[PastRun]] = {}
    for run in rank_runs(find_trained_runs(experiment)):
        if run.tags.verdict != "leaky" and not has_lost_its_search(run):
            kind = (run.comparison_key, run.tags.metric, run.takes_audio, run.operating_point)
            runs_by_kind.setdefault(kind, []).append(run)
    if not runs_by_kind:
        raise InputError("Every run has subjects on both sides of its split. Train again without --split clip.")

    newest_first = sorted(runs_by_kind.values(), key=lambda runs: max(run.corpus_recency for run in runs), reverse=True)
    latest, *others = [choose(runs) for runs in newest_first]
    if not all(_is_on_earlier_corpus(run, latest) for run in others):
        commands = "\n".join(_format_command(run) for run in rank_runs([latest, *others]))
        raise InputError(
            "The experiment has runs that can't be compared: their corpora, folds, inputs or thresholds differ. "
            f"Name the one to register. These are the best of each kind:\n{commands}"
        )
    if others:
        say(f"Taking the best run on the newest version of the corpus: '{latest.name}'.")
    return latest


def _is_on_earlier_corpus(run: PastRun, latest: PastRun) -> bool:
    """Return whether two runs differ in nothing but the changes that a corpus goes through."""
    if run.takes_audio != latest.takes_audio or run.operating_point != latest.operating_point:
        return False
    pairing = Pairing([run, latest])
    return pairing.newest is latest and pairing.find_obstacle(reference=run) is None and not pairing.by_recording


def _format_command(run: PastRun) -> str:
    """Return the command that registers a run, with what tells it from the others."""
    inputs = "audio" if run.takes_audio else "tables"
    threshold = f", with {run.operating_point}" if run.operating_point else ""
    return (
        f"  cry register {run.id}   {run.name}: cv_{run.score_name} {run.score:.3f}, "
        f"{current_verdict(run)}, takes {inputs}{threshold}"
    )


def _challenge(run: PastRun, assessment: Assessment, champion: Version | None) -> tuple[str | None, list[str]]:
    """Return why a run should not become the champion, or None if it should, and any evidence from a pairing."""
    objection = _find_weakness(assessment)
    if objection or champion is None:
        return objection, []

    the_champion = f"the champion, version {champion.number},"
    rival = champion.run
    if rival is None or rival.tags.kind != "train":
        return f"{the_champion} has no training run in this store to compare with", []
    if rival.takes_audio and not run.takes_audio:
        return f"{the_champion} takes audio, and this model only takes tables", []
    if rival.operating_point != run.operating_point:
        return f"{the_champion} {_describe_threshold(rival)}, and this model {_describe_threshold(run)}", []
    if rival.tags.corpus != run.tags.corpus:
        return _challenge_on_shared_clips(run, rival, the_champion)
    if rival.comparison_key != run.comparison_key or rival.tags.metric != run.tags.metric:
        return f"{the_champion} was scored on other folds", []
    if rival.score > run.score and current_verdict(rival) == "above_chance":
        return f"{the_champion} is better, with a cv_{run.score_name} of {rival.score:.3f}", []
    return None, []


def _find_weakness(assessment: Assessment) -> str | None:
    """Return why a run should be no champion whatever the others are like, or None."""
    chance = assessment.parts["cv"].chance
    if assessment.verdict != "above_chance":
        return f"its score is {assessment.meaning}"
    if assessment.corrected and assessment.corrected.low <= chance:
        return f"after correction its cross-validated score doesn't clear chance, {chance:.3f}"
    return None


def _challenge_on_shared_clips(run: PastRun, rival: PastRun, the_champion: str) -> tuple[str | None, list[str]]:
    """Do as `_challenge` does, for a champion that was scored on another corpus."""
    pairing = Pairing([rival, run])
    try:
        obstacle = pairing.find_obstacle(reference=rival)
    except InputError as error:  # the champion's run has lost files
        obstacle = f"they can't be paired. {str(error).rstrip('.')}"
    if obstacle:
        return f"{the_champion} was scored on another corpus, and {obstacle}", []

    ours = pairing.scores(run).counts
    theirs = pairing.scores(rival).counts
    scores = (
        f"On the {pairing.describe_shared()} that it shares with {the_champion} by the labels of "
        f"'{pairing.newest.name}', its {pairing.newest.assessment_alone.score_title} is {ours.score:.3f} against "
        f"{theirs.score:.3f}: a difference of {difference_interval(ours, theirs)}."
    )
    evidence = [scores, *pairing.notes()]
    if theirs.score > ours.score and current_verdict(rival) == "above_chance":
        return f"{the_champion} is better on the {pairing.noun}s that they share", evidence
    return None, evidence


def _describe_threshold(run: PastRun) -> str:
    return f"screens at {run.operating_point}" if run.operating_point else "has no threshold"
