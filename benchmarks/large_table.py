"""A hospital-sized table of real features: one-second pieces of a corpus, kept in the feature store."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cry_experiments.common.paths import home, open_feature_store
from cry_experiments.config import Config
from cry_experiments.data.corpus import read_labelled_clips
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.data.rows import Rows
from cry_experiments.data.sources import locate
from feature_store.audio import SAMPLE_RATE, decode
from feature_store.errors import UnusableAudioError
from feature_store.runtime.files import atomic_write, short_digest
from feature_store.runtime.workers import Workers

HOP_SECONDS = 0.2


def pieces_of(data: str) -> Path:
    """The manifest of the pieces, which are cut once."""
    source = locate(data)
    manifest = home() / "benchmarks" / f"{source.name}-{short_digest(source.data)}" / "manifest.csv"
    if manifest.exists():
        return manifest
    manifest.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for number, clip in enumerate(read_labelled_clips(source, Config(), FeatureSpec()).clips.itertuples()):
        try:
            samples = decode(clip.path)
        except UnusableAudioError:
            continue
        for start in np.arange(0, len(samples) - SAMPLE_RATE + 1, round(HOP_SECONDS * SAMPLE_RATE)):
            rows.append((f"{number}-{start}.wav", clip.label, clip.subject or clip.clip))
            write_wav(manifest.with_name(rows[-1][0]), samples[start : start + SAMPLE_RATE])
    with atomic_write(manifest) as temporary:
        pd.DataFrame(rows, columns=["file", "label", "subject"]).to_csv(temporary, index=False)
    return manifest


def large_corpus(data: str, workers: Workers = Workers()) -> Manifest:
    """Pieces of one clip overlap, so the search for near-copies is left out: they share a subject anyway."""
    spec = FeatureSpec("compare13", level="keep")
    pieces = spec.extract(read_labelled_clips(locate(pieces_of(data)), Config(), spec), open_feature_store(workers))
    return replace(pieces, clips=pieces.clips.assign(recording=pieces.clips["audio"]))


def large_rows(data: str) -> Rows:
    corpus = large_corpus(data)
    return Rows.of(corpus.features, corpus.clips["label"].to_numpy(), corpus.clips["subject"].to_numpy())
