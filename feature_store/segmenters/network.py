"""The layers of a detector's two networks: convolutions over time and frequency, then dilated residual ones over time.

The verifier also averages what those layers hear over five seconds, because one sung note or syllable can sound like a
cry where a phrase doesn't.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from feature_store.segmenters.spectrogram import BANDS, FRAME_RATE


class Convolution(NamedTuple):
    """The shape of a convolution with a ReLU. One whose kernel spans several bands halves their number."""

    inputs: int
    outputs: int
    frames: int = 3
    bands: int = 1
    dilation: int = 1

    @property
    def padding(self) -> tuple[int, int]:
        """The padding on each side, in frames and in bands."""
        return self.dilation * (self.frames // 2), self.bands // 2

    @property
    def band_stride(self) -> int:
        return min(self.bands, 2)

    @property
    def weight_shape(self) -> tuple[int, int]:
        return self.outputs, self.frames * self.bands * self.inputs


_WIDTH = 64
_SPECTRAL = {
    "spectral0": Convolution(1, 16, bands=5),
    "spectral1": Convolution(16, 32, bands=3),
    "spectral2": Convolution(32, 32, bands=3),
}
_PROJECTION = Convolution(32 * BANDS // 2 ** len(_SPECTRAL), _WIDTH, frames=1)
_TEMPORAL = {
    f"temporal{number}": Convolution(_WIDTH, _WIDTH, dilation=dilation)
    for number, dilation in enumerate((1, 2, 4, 8, 16, 32, 2))
}
_LOCAL = {**_SPECTRAL, "projection": _PROJECTION, **_TEMPORAL}
_CONTEXTUAL = dict.fromkeys(("evidence", "context", "decision"), Convolution(_WIDTH, _WIDTH, frames=1))
_LAYERS = _LOCAL | _CONTEXTUAL

AVERAGED_FRAMES = 5 * FRAME_RATE + 1
CONTEXT = sum(layer.padding[0] for layer in _LAYERS.values())
"""How many frames before and after a frame its score depends on."""
VERIFIER_CONTEXT = CONTEXT + AVERAGED_FRAMES // 2


def _shapes(layers: Mapping[str, Convolution]) -> dict[str, tuple[int, ...]]:
    weights = {f"{name}.weight": layer.weight_shape for name, layer in layers.items()}
    biases = {f"{name}.bias": (layer.outputs,) for name, layer in layers.items()}
    return {**weights, **biases}


SHAPES = _shapes(_LOCAL) | {"output.weight": (_WIDTH,), "output.bias": (1,)}
"""The name and shape of each array of weights. A detector's digest depends on their order."""
VERIFIER_SHAPES = SHAPES | _shapes(_CONTEXTUAL)
VERIFIER = "verifier."
"""What the names of the verifier's weights start with, among all of a detector's."""


def _convolve(values: np.ndarray, weight: np.ndarray, bias: np.ndarray, layer: Convolution) -> np.ndarray:
    """Apply a layer in NumPy, to values whose axes are examples, frames, bands and channels."""
    frames, bands = layer.padding
    padded = np.pad(values, [(0, 0), (frames, frames), (bands, bands), (0, 0)])
    windows = sliding_window_view(padded, (2 * frames + 1, layer.bands), axis=(1, 2))
    patches = np.moveaxis(windows[:, :, :: layer.band_stride, :, :: layer.dilation], 3, -1)
    sums = patches.reshape(-1, weight.shape[1]) @ weight.T
    sums += bias
    return np.maximum(sums, 0, out=sums).reshape(*patches.shape[:3], -1)


def _average(values: np.ndarray) -> np.ndarray:
    """Return the mean of the `AVERAGED_FRAMES` around each frame, with zeros beyond the ends."""
    return uniform_filter1d(values, AVERAGED_FRAMES, axis=1, mode="constant")


def split_networks(weights: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the weights of a detector's first network, and then those of its verifier if it has one."""
    first = {name: weights[name] for name in SHAPES}
    if len(first) == len(weights):
        return [first]
    return [first, {name: weights[VERIFIER + name] for name in VERIFIER_SHAPES}]


def logits(
    features: Any,
    weights: Mapping[str, Any],
    convolve: Callable[..., Any] = _convolve,
    average: Callable[[Any], Any] = _average,
) -> Any:
    """Return each frame's log odds of being part of a cry. The axes of `features` are examples, frames and bands.

    Training passes torch's tensors and its operations, so that one definition of the network serves both.
    """

    def apply(name: str, values: Any) -> Any:
        return convolve(values, weights[f"{name}.weight"], weights[f"{name}.bias"], _LAYERS[name])

    values = features[..., None]
    for name in _SPECTRAL:
        values = apply(name, values)
    values = apply("projection", values.reshape(*features.shape[:2], 1, -1))
    for name in _TEMPORAL:
        values = values + apply(name, values)
    if weights.keys() == VERIFIER_SHAPES.keys():
        values = values + apply("context", average(apply("evidence", values)))
        values = values + apply("decision", values)
    return values[:, :, 0] @ weights["output.weight"] + weights["output.bias"]
