"""`cry register`: makes a version of a run's model, and the champion if it has earned that."""

from collections import defaultdict
from dataclasses import dataclass, field

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.verdict import Verdict
from cry_experiments.reports.terminal import Summary
from cry_experiments.tracking.history import PastRun, find_trained_run, find_trained_runs
from cry_experiments.tracking.registry import CHAMPION, RegisteredModel, Version, registered_scores
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.runs import name_launcher_run
from cry_experiments.tracking.verdicts import choose, current_verdict, has_lost_its_search, rank_runs
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError


@dataclass(frozen=True)
class Registration(Result):
    name: str
    version: int
    run_id: str
    aliases: list[str]
    verdict: Verdict
    metrics: dict[str, float]
    objection: str | None
    """Why it isn't the champion, or wouldn't be without force."""
    matching: str | None = field(default=None, repr=False)
    """What its matched test showed."""

    def summary(self) -> Summary:
        yield f"Run {self.run_id} is version {self.version} of {self.name}."
        (name, score), *corrected = self.metrics.items()
        yield f"{name} {score:.3f}; corrected for selection {Estimate(*(value for _, value in corrected))}."
        if self.matching:
            yield self.matching
        yield f"Verdict: {self.verdict}"
        if CHAMPION in self.aliases:
            yield f"It is the champion{f', although {self.objection}' if self.objection else ''}."
        else:
            yield f"It is not the champion: {self.objection}. --force overrides this."
        suffix = f"@{CHAMPION}" if CHAMPION in self.aliases else f"/{self.version}"
        yield f"Next: cry predict models:/{self.name}{suffix} FILES"


def register(run_id: str | None, name: str | None, force: bool, experiment: str | None) -> Registration:
    name_launcher_run("register")
    run = find_trained_run(run_id) if run_id else _best(experiment)
    if run.tags.verdict == "leaky" and not force:
        raise InputError(f"Run {run.id} has subjects on both sides of its split. Train again without --split clip.")
    if run.tags.not_stored:
        raise InputError(f"Run {run.id} has no model, because {run.tags.not_stored}.")
    assessment = judge_and_restate(run)
    registered = RegisteredModel(name or ("cry-demo" if run.tags.synthetic else "cry-classifier"))
    version = registered.register_run(run, assessment)
    objection = _objection(run, assessment, registered.champion())
    if force or objection is None:
        version = registered.set_champion(version)
    scores = registered_scores(run, assessment)
    return Registration(
        registered.name,
        version.number,
        run.id,
        version.aliases,
        assessment.verdict,
        scores,
        objection,
        assessment.matching_sentence,
    )


def _best(experiment: str | None) -> PastRun:
    comparable = defaultdict[object, list[PastRun]](list)
    for run in rank_runs(find_trained_runs(experiment)):
        if run.tags.verdict != "leaky" and not has_lost_its_search(run):
            comparable[run.comparison_key, run.tags.metric, run.takes_audio, run.operating_point].append(run)
    if not comparable:
        raise InputError("Every run has subjects on both sides of its split. Train again without --split clip.")
    best = [choose(runs) for runs in comparable.values()]
    if len(best) > 1:
        raise InputError(
            "The experiment has runs that can't be compared: their corpora, folds, inputs or thresholds differ. "
            f"Name the one to register. These are the best of each kind:{''.join(map(_as_a_choice, best))}"
        )
    return best[0]


def _as_a_choice(run: PastRun) -> str:
    threshold = f", with {run.operating_point}" if run.operating_point else ""
    return (
        f"\n  cry register {run.id}   {run.name}: cv_{run.tags.metric} {run.score:.3f}, "
        f"{current_verdict(run)}, takes {'audio' if run.takes_audio else 'tables'}{threshold}"
    )


def _objection(run: PastRun, assessment: Assessment, champion: Version | None) -> str | None:
    chance = assessment.parts["cv"].chance
    if assessment.verdict != "above_chance":
        return f"its score is {assessment.meaning}"
    if assessment.corrected and assessment.corrected.low <= chance:
        return f"after correction its cross-validated score doesn't clear chance, {chance:.3f}"
    if champion is None:
        return None
    the_champion, rival = f"the champion, version {champion.number},", champion.run
    if rival is None or rival.tags.kind != "train":
        return f"{the_champion} has no training run in this store to compare with"
    if rival.takes_audio and not run.takes_audio:
        return f"{the_champion} takes audio, and this model only takes tables"
    if (rival.comparison_key, rival.tags.metric) != (run.comparison_key, run.tags.metric):
        return f"{the_champion} was scored on another corpus or other folds"
    if rival.operating_point != run.operating_point:
        return f"{the_champion} {_screening(rival)}, and this model {_screening(run)}"
    if rival.score > run.score and current_verdict(rival) == "above_chance":
        return f"{the_champion} is better, with a cv_{run.tags.metric} of {rival.score:.3f}"
    return None


def _screening(run: PastRun) -> str:
    return f"screens at {run.operating_point}" if run.operating_point else "has no threshold"
