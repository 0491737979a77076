"""`cry register`: makes a version of a run's model, and the champion if it has earned that."""

from dataclasses import dataclass, field

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.reports.terminal import Summary
from cry_experiments.tracking.history import PastRun, find_trained_run, find_trained_runs
from cry_experiments.tracking.registry import CHAMPION, RegisteredModel, Version, registered_scores
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.verdicts import choose, current_verdict, has_lost_its_search, rank_runs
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

        if CHAMPION in self.aliases:
            yield f"It is the champion, although {self.objection}." if self.objection else "It is the champion."
            yield f"Next: cry predict models:/{self.name}@{CHAMPION} FILES"
        else:
            yield f"It is not the champion: {self.objection}. --force overrides this."
            yield f"Next: cry predict models:/{self.name}/{self.version} FILES"


def register(run_id: str | None, name: str | None, force: bool, experiment: str | None) -> Registration:
    """Register the model of a run or, without an id, that of the experiment's best run."""
    name_launcher_run("register")
    run = find_trained_run(run_id) if run_id else _find_best_run(experiment)
    if run.tags.verdict == "leaky" and not force:
        raise InputError(f"Run {run.id} has subjects on both sides of its split. Train again without --split clip.")
    if run.tags.not_stored:
        raise InputError(f"Run {run.id} has no model, because {run.tags.not_stored}.")

    assessment = judge_and_restate(run)
    default_name = "cry-demo" if run.tags.synthetic else "cry-classifier"
    registered = RegisteredModel(name or default_name)
    version = registered.register_run(run, assessment)
    objection = _find_objection(run, assessment, registered.champion())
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
        corrected=assessment.corrected,
        matching=assessment.matching_sentence,
    )


def _find_best_run(experiment: str | None) -> PastRun:
    """Return the experiment's best run, provided that all of its runs can be compared."""
    runs_by_kind: dict[object, list[PastRun]] = {}
    for run in rank_runs(find_trained_runs(experiment)):
        if run.tags.verdict != "leaky" and not has_lost_its_search(run):
            kind = (run.comparison_key, run.tags.metric, run.takes_audio, run.operating_point)
            runs_by_kind.setdefault(kind, []).append(run)
    if not runs_by_kind:
        raise InputError("Every run has subjects on both sides of its split. Train again without --split clip.")

    best_runs = [choose(runs) for runs in runs_by_kind.values()]
    if len(best_runs) > 1:
        commands = "\n".join(_format_command(run) for run in best_runs)
        raise InputError(
            "The experiment has runs that can't be compared: their corpora, folds, inputs or thresholds differ. "
            f"Name the one to register. These are the best of each kind:\n{commands}"
        )
    return best_runs[0]


def _format_command(run: PastRun) -> str:
    """Return the command that registers a run, with what tells it from the others."""
    inputs = "audio" if run.takes_audio else "tables"
    threshold = f", with {run.operating_point}" if run.operating_point else ""
    return (
        f"  cry register {run.id}   {run.name}: cv_{run.score_name} {run.score:.3f}, "
        f"{current_verdict(run)}, takes {inputs}{threshold}"
    )


def _find_objection(run: PastRun, assessment: Assessment, champion: Version | None) -> str | None:
    """Return why a run should not become the champion, or None if it should."""
    chance = assessment.parts["cv"].chance
    if assessment.verdict != "above_chance":
        return f"its score is {assessment.meaning}"
    if assessment.corrected and assessment.corrected.low <= chance:
        return f"after correction its cross-validated score doesn't clear chance, {chance:.3f}"
    if champion is None:
        return None

    the_champion = f"the champion, version {champion.number},"
    rival = champion.run
    if rival is None or rival.tags.kind != "train":
        return f"{the_champion} has no training run in this store to compare with"
    if rival.takes_audio and not run.takes_audio:
        return f"{the_champion} takes audio, and this model only takes tables"
    if rival.comparison_key != run.comparison_key or rival.tags.metric != run.tags.metric:
        return f"{the_champion} was scored on another corpus or other folds"
    if rival.operating_point != run.operating_point:
        return f"{the_champion} {_describe_threshold(rival)}, and this model {_describe_threshold(run)}"
    if rival.score > run.score and current_verdict(rival) == "above_chance":
        return f"{the_champion} is better, with a cv_{run.score_name} of {rival.score:.3f}"
    return None


def _describe_threshold(run: PastRun) -> str:
    return f"screens at {run.operating_point}" if run.operating_point else "has no threshold"
