"""Where a run keeps its fits until it has been logged, so that the same command goes on from them."""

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


@contextmanager
def checkpoint_folder(run: Run, experiment: Experiment) -> Iterator[Path | None]:
    """A folder that is removed once the block succeeds. None if another process has it, or it is read-only."""
    if experiment.model.name not in model_names():  # the user's own code may have changed since
        yield None
        return
    folder = _folder_of(experiment)
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(folder.with_suffix(".lock"), timeout=0))
        except OSError:
            yield None
            return
        owner = folder / "run"
        if owner.exists() and (earlier := owner.read_text(encoding="utf-8")):
            Run(run.client, earlier).end_if_abandoned()
            if any(folder.glob("*/*")):
                say(f"Going on from what run {earlier} had learnt when it stopped.")
                run.tag(RunTags(resumed_from=earlier))
        folder.mkdir(exist_ok=True)
        owner.write_text(run.id, encoding="utf-8")
        try:
            yield folder
        except KeyboardInterrupt:
            say("Interrupted. The same command goes on from what has been learnt.")
            raise
        shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)


def _folder_of(experiment: Experiment) -> Path:
    """Named after everything that decides what is learnt."""
    return checkpoints_folder() / short_digest([Identity.of(experiment).fits, experiment.device, code_fingerprint()])


@dataclass(frozen=True)
class Identity:
    """All that changes a result, as named texts, so that a difference can be shown. Studies store those names."""

    fits: dict[str, str]
    """What decides the fits."""
    checks: dict[str, str]
    """What decides only the verdict."""
    final: dict[str, str]
    """What a search applies only to its winner."""

    @classmethod
    def of(cls, experiment: Experiment) -> Self:
        config, columns = experiment.config, experiment.corpus.other_columns
        checks = {
            "checked columns": f"{abbreviate(columns, 20)} with the fingerprint {short_digest(columns.to_numpy().tolist())}",
            **{
                name: str(getattr(config, name))
                for name in ("confounds", "use_columns", "log_columns", "distinct_subjects")
            },
        }
        return cls(_of_the_fits(experiment), checks, {name: str(getattr(config, name)) for name in FINAL_MODEL_OPTIONS})

    @property
    def fingerprint(self) -> str:
        return short_digest([self.fits, self.checks, self.final])


def _of_the_fits(experiment: Experiment) -> dict[str, str]:
    config, corpus, folds = experiment.config, experiment.corpus, experiment.folds
    if corpus.kind == "table":
        values = arrays_digest(corpus.features[row] for row in corpus.clips.index)
    else:  # they follow from the audio and these, but for rounding that differs between machines
        values = short_digest(corpus.spec.extractor_settings)
    start = arrays_digest(experiment.start.predictor.weights.values())[:16] if experiment.start else "none"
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
        "starting weights": start,
        "seed": str(config.seed),
        **{f"setting {name}": str(value) for name, value in experiment.model.model_dump().items()},
    }
