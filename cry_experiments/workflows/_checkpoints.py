"""Where a run keeps its fits until it has been logged, so that the same command goes on from them."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from cry_experiments.home import checkpoints
from cry_experiments.terminal import say
from cry_experiments.tracking.runs import Run
from cry_experiments.workflows._code import code_fingerprint
from cry_experiments.workflows._setup import Setup
from feature_store.files import arrays_digest, fingerprint


@contextmanager
def keeping_fits(run: Run, setup: Setup) -> Iterator[Path | None]:
    """A folder that is removed once the block succeeds. None if another process has it, or it is read-only."""
    folder = _folder_of(setup)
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
                run.set_tags({"cry.resumed_from": earlier})
        folder.mkdir(exist_ok=True)
        owner.write_text(run.id, encoding="utf-8")
        try:
            yield folder
        except KeyboardInterrupt:
            say("Interrupted. The same command goes on from what has been learnt.")
            raise
        shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)


def _folder_of(setup: Setup) -> Path:
    """Named after everything that decides what is learnt."""
    clips = setup.split.development[["audio", "label", "unit", "fold"]].to_numpy().tolist()
    start = arrays_digest(setup.start.predictor.weights.values()) if setup.start else None
    asked = [setup.config.to_yaml(), setup.corpus.feature_names, setup.device]
    return checkpoints() / fingerprint([asked, clips, start, code_fingerprint()])
