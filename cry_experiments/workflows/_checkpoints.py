"""Where a run keeps its fits until it has been logged, so that the same command goes on from them."""

from pathlib import Path

from cry_experiments.home import checkpoints, code_fingerprint
from cry_experiments.terminal import say
from cry_experiments.workflows._setup import Setup
from feature_store.files import arrays_digest, fingerprint


def checkpoints_of(setup: Setup) -> Path:
    """A folder named after everything that decides what is learnt."""
    clips = setup.split.development[["audio", "label", "unit", "fold"]].to_numpy().tolist()
    start = arrays_digest(setup.start.predictor.weights.values()) if setup.start else None
    asked = [setup.config.to_yaml(), setup.corpus.feature_names, setup.device]
    folder = checkpoints() / fingerprint([asked, clips, start, code_fingerprint()])
    if folder.exists():
        say("An earlier run of this command didn't finish. This one goes on from where that stopped.")
    return folder
