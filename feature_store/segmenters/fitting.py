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
from feature_store.segmenters.training_examples import ExampleSampler, MarkedSpectrogram

_FRAMES_PER_BATCH = 3600
_EXAMPLE_FRAMES = (300, 150, 300, 200, 300, 60)
"""The steps take these lengths in turn, so that a clip of one cry is as familiar as the middle of a recording."""
_WEIGHT_DECAY = 0.1
_FAST_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class MarkedRecording(NamedTuple):
    """A recording in which every cry is marked. One without marks teaches what is no cry."""

    blocks: Iterable[np.ndarray]
    """Samples at 16 kHz, such as a `Stream`. They are read once."""
    cries: ArrayLike = ()
    """Rows of start and end, in seconds."""
    weight: float | None = None
    """How often it is drawn, relative to the others. The default is its length in seconds."""


def fit_detector(
    recordings: Iterable[MarkedRecording],
    start: Detector,
    *,
    steps: int = 200,
    learning_rate: float = 5e-4,
    seed: int = 0,
    keep_verifier: bool = False,
    on_step: Callable[[int, float], None] | None = None,
) -> Detector:
    """Return a new detector, fitted from the weights of `start`. Each of its networks learns the marks by itself.

    With `keep_verifier`, only the first network does. Marks without song or speech make a verifier forget those.

    The defaults suit fitting further. A step sees 72 s of sound, and `on_step` is called with its number and its loss.
    Spectrograms wait in a temporary file, of 115 MB for each hour, and only the excerpts that are drawn are read.
    """
    rng = np.random.default_rng(seed)
    names = network.SHAPES if keep_verifier else start.weights
    weights = {name: torch.tensor(start.weights[name], requires_grad=True) for name in names}
    networks = network.split_networks(weights)
    matrices = [tensor for tensor in weights.values() if tensor.ndim == 2]
    vectors = [tensor for tensor in weights.values() if tensor.ndim == 1]
    optimizers = [
        torch.optim.Muon(matrices, learning_rate, _WEIGHT_DECAY, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.Adam(vectors, learning_rate),
    ]

    with tempfile.TemporaryFile() as file, torch.enable_grad():
        sampler = ExampleSampler(_write_spectrograms(recordings, file), rng)
        for step in range(steps):
            features, crying = _draw_batch(sampler, _EXAMPLE_FRAMES[step % len(_EXAMPLE_FRAMES)])
            with torch.autocast("cpu", torch.bfloat16, enabled=_FAST_BFLOAT16):
                logits = torch.stack([network.logits(features, each, _convolve, _average) for each in networks])
            loss = functional.binary_cross_entropy_with_logits(logits.float(), crying.expand_as(logits))
            loss.backward()
            torch.nn.utils.clip_grad_norm_(weights.values(), 1)

            warm_up = 20 * (step + 1) / steps
            decay = 1 - step / steps
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = learning_rate * min(warm_up, decay)
                optimizer.step()
                optimizer.zero_grad()
            if on_step:
                on_step(step, loss.item())
    return Detector(start.weights | {name: tensor.detach().numpy() for name, tensor in weights.items()})


def _draw_batch(sampler: ExampleSampler, n_frames: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the inputs and the frame labels of a batch of examples, each `n_frames` long."""
    examples = [sampler.draw(n_frames) for _ in range(_FRAMES_PER_BATCH // n_frames)]
    features, crying = zip(*examples, strict=True)
    return torch.from_numpy(np.array(features, np.float32)), torch.from_numpy(np.array(crying, np.float32))


def _convolve(
    values: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, layer: network.Convolution
) -> torch.Tensor:
    """Apply a layer in torch, to values whose axes are examples, frames, bands and channels."""
    if layer.bands == 1:  # torch is several times faster with time as the last axis than with one band there
        axes = (0, 3, 2, 1)
        padding = layer.padding[::-1]
        dilation = (1, layer.dilation)
    else:
        axes = (0, 3, 1, 2)
        padding = layer.padding
        dilation = (layer.dilation, 1)

    kernel = weight.view(layer.outputs, layer.frames, layer.bands, layer.inputs)
    stride = (1, layer.band_stride)
    sums = functional.conv2d(values.permute(axes), kernel.permute(axes), bias, stride, padding, dilation)
    return sums.relu_().permute(np.argsort(axes).tolist())


def _average(values: torch.Tensor) -> torch.Tensor:
    """Average over the nearby frames in torch, where a matrix product is far faster than pooling."""
    frames = torch.arange(values.shape[1])
    is_near = (frames[:, None] - frames).abs() <= network.AVERAGED_FRAMES // 2
    return torch.einsum("tu,eubc->etbc", is_near / network.AVERAGED_FRAMES, values)


class _WrittenRecording(NamedTuple):
    """A `MarkedSpectrogram` whose spectra are still rows of the temporary file."""

    rows: slice
    cries: np.ndarray
    level: float
    weight: float


def _write_spectrograms(recordings: Iterable[MarkedRecording], file: IO[bytes]) -> list[MarkedSpectrogram]:
    """Write the recordings' spectra to the file, and return views of it."""
    written = []
    n_rows = 0
    for number, recording in enumerate(recordings, 1):
        first_row = n_rows
        level = 0.0
        for spectra in power_spectra(recording.blocks):
            file.write(spectra.tobytes())
            n_rows += len(spectra)
            level = max(level, float((spectra @ mel_filters()).mean(axis=1).max()))

        seconds = (n_rows - first_row) / FRAME_RATE
        cries = np.asarray(recording.cries, float).reshape(-1, 2)
        _check_marks(cries, seconds, number)
        weight = seconds if recording.weight is None else recording.weight
        written.append(_WrittenRecording(slice(first_row, n_rows), cries * FRAME_RATE, level or 1, weight))

    if not n_rows or not any(len(entry.cries) and entry.weight for entry in written):
        raise InputError("No cry is marked in any of the recordings. Mark some, to fit a detector to them.")

    file.flush()
    power = np.asarray(np.memmap(file, np.float32, "r", shape=(n_rows, BINS)))
    return [MarkedSpectrogram(power[entry.rows], entry.cries, entry.level, entry.weight) for entry in written]


def _check_marks(cries: np.ndarray, seconds: float, number: int) -> None:
    for start, end in cries:
        if not 0 <= start < min(end, seconds + 1 / FRAME_RATE):
            raise InputError(
                f"Recording {number} lasts {seconds:g} s, and has a cry marked from {start:g} to {end:g}. "
                "Give each cry a start within its recording and a later end, in seconds."
            )
