"""A hospital-sized table of real features: one-second pieces of a corpus, kept in the feature store."""

from pathlib import Path

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.data.sources import locate
from cry_experiments.home import home
from cry_experiments.rows import Rows
from feature_store.audio import SAMPLE_RATE, decode
from feature_store.errors import UnusableAudioError
from feature_store.runtime.files import atomically, fingerprint
from feature_store.runtime.workers import Workers
from tests.support import list_clips

HOP_SECONDS = 0.2


def pieces_of(data: str) -> Path:
    """The manifest of the pieces, which are cut once."""
    source = locate(data)
    manifest = home() / "benchmarks" / f"{source.name}-{fingerprint(source.data)}" / "manifest.csv"
    if manifest.exists():
        return manifest
    manifest.parent.mkdir(parents=True, exist_ok=True)
    rows = []
    for number, clip in enumerate(list_clips(source, Config()).clips.itertuples()):
        try:
            samples = decode(clip.path)
        except UnusableAudioError:
            continue
        for start in np.arange(0, len(samples) - SAMPLE_RATE + 1, round(HOP_SECONDS * SAMPLE_RATE)):
            rows.append((f"{number}-{start}.wav", clip.label, clip.subject or clip.clip))
            write_wav(manifest.with_name(rows[-1][0]), samples[start : start + SAMPLE_RATE])
    with atomically(manifest) as temporary:
        pd.DataFrame(rows, columns=["file", "label", "subject"]).to_csv(temporary, index=False)
    return manifest


def large_corpus(data: str, workers: Workers = Workers()) -> Corpus:
    """Pieces of one clip overlap, so the search for near-copies is left out: they share a subject anyway."""
    source = locate(str(pieces_of(data)))
    measured = measure_clips(list_clips(source, Config()), FeatureSpec("compare13"), workers)
    clips = measured.clips.assign(recording=measured.clips["audio"])
    return Corpus(source, clips, clips[:0], measured.features, measured.feature_names, "compare13", pd.Series(), [], [])


def large_rows(data: str) -> Rows:
    corpus = large_corpus(data)
    return Rows.of(corpus.features, corpus.clips["label"].to_numpy(), corpus.clips["subject"].to_numpy())
