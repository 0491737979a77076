"""Where a run keeps its fits until it has been logged, so that the same command goes on from them."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from cry_experiments.common.paths import checkpoints, code_fingerprint
from cry_experiments.common.progress import say
from cry_experiments.models import model_names
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.runs import Run
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.identity import Identity
from feature_store.runtime.files import fingerprint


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
    return checkpoints() / fingerprint([Identity.of(experiment).fits, experiment.device, code_fingerprint()])
