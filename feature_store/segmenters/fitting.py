"""Fits a cry detector to marked recordings. Of the files here, only this one needs torch."""

import tempfile
from collections.abc import Callable, Iterable
from typing import IO, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch.nn import functional

from feature_store.errors import InputError
from feature_store.segmenters import network
from feature_store.segmenters.detector import Detector
from feature_store.segmenters.spectrogram import BINS, FRAME_RATE, mel_filters, power_spectra
from feature_store.segmenters.training_examples import Examples, MarkedSpectrogram

_FRAMES_IN_A_BATCH = 3600
_EXAMPLE_FRAMES = (300, 150, 300, 200, 300, 60)
"""The steps take these lengths in turn, so that a clip of one cry is as familiar as the middle of a recording."""
_WEIGHT_DECAY = 0.1
_FAST_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class MarkedRecording(NamedTuple):
    """A recording in which every cry is marked. One without marks teaches what is no cry."""

    blocks: Iterable[np.ndarray]
    """Samples at 16 kHz, such as a `Stream`. They are read once."""
    cries: ArrayLike = ()
    """Start and end rows, in seconds."""
    weight: float | None = None
    """How often it is drawn, in relation to the others. The default is its length in seconds."""


def fit_detector(
    recordings: Iterable[MarkedRecording],
    start: Detector | None,
    *,
    steps: int = 200,
    learning_rate: float = 5e-4,
    seed: int = 0,
    on_step: Callable[[int, float], None] | None = None,
) -> Detector:
    """Returns a new detector, fitted from the weights of `start`, or from random ones if that is None.

    The defaults suit fitting further. A step sees 72 s of sound, and `on_step` is told its number and its loss.
    Spectrograms wait in a temporary file, of 115 MB for each hour, and only the excerpts that are drawn are read.
    """
    rng = np.random.default_rng(seed)
    weights = {name: torch.tensor(own, requires_grad=True) for name, own in (start or _random(rng)).weights.items()}
    matrices, vectors = ([own for own in weights.values() if own.ndim == ndim] for ndim in (2, 1))
    optimizers = [
        torch.optim.Muon(matrices, learning_rate, _WEIGHT_DECAY, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(vectors, learning_rate),
    ]
    with tempfile.TemporaryFile() as file, torch.enable_grad():
        examples = Examples(_spectrograms(recordings, file), rng)
        for step in range(steps):
            frames = _EXAMPLE_FRAMES[step % len(_EXAMPLE_FRAMES)]
            batch = [examples.draw(frames) for _ in range(_FRAMES_IN_A_BATCH // frames)]
            features, crying = (torch.from_numpy(np.array(own, np.float32)) for own in zip(*batch, strict=True))
            with torch.autocast("cpu", torch.bfloat16, enabled=_FAST_BFLOAT16):
                logits = network.logits(features, weights, _convolve)
            loss = functional.binary_cross_entropy_with_logits(logits.float(), crying)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = learning_rate * min(20 * (step + 1) / steps, 1 - step / steps)
                optimizer.step()
                optimizer.zero_grad()
            if on_step:
                on_step(step, loss.item())
    return Detector({name: own.detach().numpy() for name, own in weights.items()})


def _random(rng: np.random.Generator) -> Detector:
    return Detector(
        {
            name: rng.normal(scale=shape[1] ** -0.5, size=shape) if len(shape) == 2 else np.zeros(shape)
            for name, shape in network.SHAPES.items()
        }
    )


def _convolve(
    values: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, layer: network.Convolution
) -> torch.Tensor:
    kernel = weight.view(layer.outputs, layer.frames, layer.bands, layer.inputs)
    if layer.bands == 1:  # torch is several times faster with time as the last axis than with one band there
        order, stride, padding, dilation = (0, 3, 2, 1), 1, layer.padding[::-1], (1, layer.dilation)
    else:
        order, stride, padding, dilation = (0, 3, 1, 2), layer.band_stride, layer.padding, (layer.dilation, 1)
    sums = functional.conv2d(values.permute(order), kernel.permute(order), bias, (1, stride), padding, dilation)
    return sums.relu_().permute(np.argsort(order).tolist())


def _spectrograms(recordings: Iterable[MarkedRecording], file: IO[bytes]) -> list[MarkedSpectrogram]:
    """Writes the recordings' spectra to the file, and returns views of it."""
    written, position = [], 0
    for number, recording in enumerate(recordings, 1):
        first, level = position, 0.0
        for spectra in power_spectra(recording.blocks):
            file.write(spectra.tobytes())
            position, level = position + len(spectra), max(level, float((spectra @ mel_filters()).mean(axis=1).max()))
        seconds = (position - first) / FRAME_RATE
        cries = np.asarray(recording.cries, float).reshape(-1, 2)
        for start, end in cries:
            if not 0 <= start < min(end, seconds + 1 / FRAME_RATE):
                raise InputError(
                    f"Recording {number} lasts {seconds:g} s, and has a cry marked from {start:g} to {end:g}. "
                    "Give each cry a start within its recording and a later end, in seconds."
                )
        weight = seconds if recording.weight is None else recording.weight
        written.append((slice(first, position), cries * FRAME_RATE, level or 1, weight))
    if not position or not any(len(cries) and weight for _, cries, _, weight in written):
        raise InputError("No cry is marked in any of the recordings. Mark some, to fit a detector to them.")
    file.flush()
    power = np.asarray(np.memmap(file, np.float32, "r", shape=(position, BINS)))
    return [MarkedSpectrogram(power[frames], cries, level, weight) for frames, cries, level, weight in written]
