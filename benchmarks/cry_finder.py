"""Scores the cry finder on the subjects that it was not fitted on. With `--fit`, first fits it on the others.

python -m benchmarks.cry_finder CORPORA [--fit], where CORPORA holds donateacry, emodb and esc10.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPClassifier

from cry_experiments.data.groups import subject_key
from feature_store.audio import Stream
from feature_store.segmenters._utterances import utterances
from feature_store.segmenters.cries import NETWORK, Cries
from tests.sounds import boundaries_within, ward
from tests.support import list_clips

WEIGHTS = {"donateacry": 1, "esc10 baby_cry": 1, "generated cries": 1, "emodb": 4, "esc10": 6, "generated others": 2}
CRYING = ("donateacry", "esc10 baby_cry", "generated cries")


def half(corpora: Path, which: int) -> pd.DataFrame:
    """The clips of every second subject of each corpus, in order of their ids. The finder is fitted on half 0."""
    halves = []
    for name in ("donateacry", "emodb", "esc10"):
        clips = list_clips(corpora / name).clips
        clips["source"] = np.where(clips["label"] == "baby_cry", "esc10 baby_cry", name)
        halves.append(clips[pd.factorize(clips["subject"].map(subject_key), sort=True)[0] % 2 == which])
    return pd.concat(halves, ignore_index=True)


def fit(clips: pd.DataFrame) -> None:
    """Every utterance in a clip of crying counts as a cry."""
    rng = np.random.default_rng(0)
    sounds = [(clip.source, Stream(clip.path)) for clip in clips.itertuples()]
    sounds += [("generated cries", [ward(rng, 25, others=())[0]]) for _ in range(20)]
    sounds += [("generated others", [ward(rng, 25, cries=())[0]]) for _ in range(60)]
    table = pd.DataFrame({"source": source, **each.traits} for source, blocks in sounds for each in utterances(blocks))
    sources = table.pop("source")
    network = MLPClassifier((8,), "tanh", solver="lbfgs", alpha=10, max_iter=2000, random_state=0)
    network.fit((table - table.mean()) / table.std(), sources.isin(CRYING), sources.map(WEIGHTS))
    weights = network.coefs_[0] / table.std().to_numpy()[:, None]
    fitted = {
        "weights": dict(zip(table, weights.round(4).tolist(), strict=True)),
        "biases": (network.intercepts_[0] - table.mean().to_numpy() @ weights).round(4).tolist(),
        "output_weights": network.coefs_[1][:, 0].round(4).tolist(),
        "output_bias": round(network.intercepts_[1][0], 4),
    }
    NETWORK.write_text(json.dumps(fitted).replace("], ", "],\n  ") + "\n", encoding="utf-8")


def with_a_cry(clips: pd.DataFrame) -> pd.Series:
    return clips["path"].map(lambda path: len(Cries().find(Stream(path))) > 0)


def main() -> None:
    corpora = Path(sys.argv[1])
    if "--fit" in sys.argv:
        fit(half(corpora, 0))
    clips = half(corpora, 1)
    found = with_a_cry(clips)
    print(found.groupby(clips["source"]).agg(clips="size", found="sum", share="mean").round(3))
    print(clips[found & ~clips["source"].isin(CRYING)]["label"].value_counts().to_dict())
    samples, true = ward(np.random.default_rng(1), 600)
    spans = Cries().find(np.array_split(samples, 150))
    print(f"{len(true)} generated cries, {len(spans)} found, {boundaries_within(spans, true):.1%} of ends within 0.1 s")


if __name__ == "__main__":
    main()
