"""Measures one file, whole or in segments."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from feature_store.audio import MAX_SECONDS, Span, Stream, audible
from feature_store.errors import UnusableAudioError
from feature_store.extractors import BaseExtractor, Extractor, StreamExtractor
from feature_store.parts import Recording

PAST_THE_END = "past the end"


class Row(NamedTuple):
    recording: Recording
    values: np.ndarray


def key_of(digest: str, span: Span | None) -> str:
    return f"{digest}:{span.start:.3f}-{span.end:.3f}" if span else digest


def keys_of(digest: str, spans: Sequence[Span]) -> list[str]:
    return [key_of(digest, span) for span in spans] or [digest]


def measure_file(
    source: Path | bytes, digest: str, measure: BaseExtractor, spans: Sequence[Span] = ()
) -> dict[str, Row | str]:
    """By key, the row of the file or of each span, or the reason why it has none."""
    try:
        if spans:
            return dict(_segments(source, digest, cast(Extractor, measure), spans))
        return {digest: _whole(source, digest, measure)}
    except UnusableAudioError as error:
        return dict.fromkeys(keys_of(digest, spans), str(error))


def _whole(source: Path | bytes, digest: str, measure: BaseExtractor) -> Row:
    if isinstance(measure, StreamExtractor):
        stream = Stream(source)
        values, loudness = measure.find(stream), np.nan
    else:
        stream = Stream(source, measure.sample_rate, MAX_SECONDS)
        samples = stream.whole()
        values, loudness = cast(Extractor, measure).measure(samples), _loudness(samples)
    return Row(Recording(digest, stream.digest, stream.seconds, stream.source_rate, stream.codec, loudness), values)


def _segments(
    source: Path | bytes, digest: str, extractor: Extractor, spans: Sequence[Span]
) -> Iterator[tuple[str, Row | str]]:
    stream = Stream(source, extractor.sample_rate)
    measured = []
    for span, samples in stream.excerpts(spans):
        seconds = len(samples) / stream.rate
        try:
            if not seconds and span.end > span.start:
                raise UnusableAudioError(f"{PAST_THE_END}: the recording lasts {stream.seconds:.2f} s")
            measured.append((span, extractor.measure(audible(samples, seconds)), seconds, _loudness(samples)))
        except UnusableAudioError as error:
            yield key_of(digest, span), str(error)
    for span, values, seconds, loudness in measured:
        key, audio = key_of(digest, span), key_of(stream.digest, span)
        yield key, Row(Recording(key, audio, seconds, stream.source_rate, stream.codec, loudness), values)


def _loudness(samples: np.ndarray) -> float:
    """RMS level in dB below full scale."""
    return float(20 * np.log10(samples.std()))
