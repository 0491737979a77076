"""Going on with earlier work: what makes two experiments the same, and where a run keeps its checkpoints."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock

from cry_experiments.common.paths import checkpoints_folder, code_fingerprint
from cry_experiments.common.progress import say
from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.config import FINAL_MODEL_OPTIONS
from cry_experiments.models import model_names
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.runs import Run
from cry_experiments.workflows.experiment import Experiment
from feature_store.runtime.files import arrays_digest, short_digest


@dataclass(frozen=True)
class Identity:
    """All that changes an experiment's result. Checkpoints, studies and searches go by it.

    It is made of named texts, so that a difference can be shown to the user. Studies store those names.
    """

    fits: dict[str, str]
    """What decides the fits."""
    checks: dict[str, str]
    """What decides only the verdict."""
    final: dict[str, str]
    """What a search applies only to its winner."""

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        final = {name: str(getattr(experiment.config, name)) for name in FINAL_MODEL_OPTIONS}
        return cls(_describe_fits(experiment), _describe_checks(experiment), final)

    @property
    def fingerprint(self) -> str:
        return short_digest([self.fits, self.checks, self.final])


@contextmanager
def checkpoint_folder(run: Run, experiment: Experiment) -> Iterator[Path | None]:
    """Yield the folder in which a run keeps its fits, so that the same command can go on from them.

    The folder is removed once the block succeeds. It is None if another process holds it, if it is read-only, or if
    the model is the user's, whose code may have changed since.
    """
    if experiment.model.name not in model_names():
        yield None
        return

    # The folder is named after everything that decides what is learnt.
    folder = checkpoints_folder() / short_digest([_describe_fits(experiment), experiment.device, code_fingerprint()])
    lock_path = folder.with_suffix(".lock")
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock_path, timeout=0))
        except OSError:
            yield None
            return
        _take_over(folder, run)
        try:
            yield folder
        except KeyboardInterrupt:
            say("Interrupted. The same command goes on from what has been learnt.")
            raise
        shutil.rmtree(folder, ignore_errors=True)
    lock_path.unlink(missing_ok=True)


def _take_over(folder: Path, run: Run) -> None:
    """Make a run the owner of a checkpoint folder, and end any run that left the folder behind."""
    owner_file = folder / "run"
    earlier_id = owner_file.read_text(encoding="utf-8") if owner_file.exists() else None
    if earlier_id:
        Run(run.client, earlier_id).end_if_abandoned()
        if any(folder.glob("*/*")):
            say(f"Going on from what run {earlier_id} had learnt when it stopped.")
            run.tag(RunTags(resumed_from=earlier_id))
    folder.mkdir(exist_ok=True)
    owner_file.write_text(run.id, encoding="utf-8")


def _describe_fits(experiment: Experiment) -> dict[str, str]:
    config = experiment.config
    corpus = experiment.corpus
    folds = experiment.folds

    if corpus.kind == "table":
        values = arrays_digest(corpus.features[row] for row in corpus.clips.index)
    else:  # the values follow from the audio and these settings, but for rounding that differs between machines
        values = short_digest(corpus.spec.extractor_settings)
    starting_weights = "none"
    if experiment.start:
        starting_weights = arrays_digest(experiment.start.predictor.weights.values())[:16]

    return {
        "model": experiment.model.short_name,
        "data": f"{count_noun(len(corpus.clips), 'clip')} with the fingerprint {corpus.fingerprint}",
        "folds": f"{len(folds.numbers)} by {folds.kind} with the fingerprint {folds.fingerprint}",
        "group": config.group or "none",
        "features": str(corpus.spec.features),
        "feature values": (
            f"{count_noun(len(corpus.feature_names), 'feature')} "
            f"with the fingerprint {short_digest([corpus.feature_names, values])}"
        ),
        "hear": str(corpus.spec.hear),
        "level": corpus.spec.level,
        "augment": experiment.augmentation.spelling,
        "copies": str(config.copies or 0),
        "noise": str(experiment.augmentation.noise),
        "starting weights": starting_weights,
        "seed": str(config.seed),
        **{f"setting {name}": str(value) for name, value in experiment.model.model_dump().items()},
    }


def _describe_checks(experiment: Experiment) -> dict[str, str]:
    columns = experiment.corpus.other_columns
    values = short_digest(columns.to_numpy().tolist())
    checks = {"checked columns": f"{abbreviate(columns, 20)} with the fingerprint {values}"}
    for name in ("confounds", "use_columns", "log_columns", "distinct_subjects"):
        checks[name] = str(getattr(experiment.config, name))
    return checks
