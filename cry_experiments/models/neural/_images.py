"""A clip's frames as a square image."""

import numpy as np
import torch
from torch import Tensor, nn

_RANGE_DB = 80
_IMAGENET_MEAN, _IMAGENET_DEVIATION = 0.45, 0.226
_STRIPES = 2


def image_of(frames: np.ndarray, size: int) -> Tensor:
    """Time runs to the right and frequency upwards. The loudest point is white, whatever the recording's level."""
    decibels = torch.tensor(frames).T.flip(0)
    brightness = ((decibels - decibels.max()) / _RANGE_DB + 1).clamp(min=0)
    resized = nn.functional.interpolate(brightness[None, None], (size, size), mode="bilinear", antialias=True)
    return (resized[0, 0] - _IMAGENET_MEAN) / _IMAGENET_DEVIATION


def masked(image: Tensor, frequency: float, time: float, generator: torch.Generator | None = None) -> Tensor:
    """With stripes of up to these shares of its height and width set to its mean (Park et al., 2019)."""
    result = image.clone()
    for axis, widest in [(0, frequency), (1, time)] * _STRIPES:
        size, place = torch.rand(2, generator=generator).tolist()
        width = round(size * widest * len(image))
        result.narrow(axis, round(place * (len(image) - width)), width).fill_(image.mean())
    return result
