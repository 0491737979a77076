"""A ResNet from transformers with a new head, and a memory of what its frozen trunk has seen."""

import json
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from feature_store.pretrained import require_working_torchvision
from feature_store.runtime.files import arrays_digest

require_working_torchvision()
from transformers import ResNetConfig as ResNetConfig  # noqa: E402
from transformers import ResNetModel as ResNetModel  # noqa: E402

_REMEMBERED = 20_000
# A frozen trunk learns nothing from a fold's rows, so the fits of one process may share what it has computed.
_embeddings: OrderedDict[tuple[str, str], Tensor] = OrderedDict()


class ResNet(nn.Module):
    def __init__(self, trunk: ResNetModel, pooled_stages: int, dropout: float, classes: int) -> None:
        super().__init__()
        self.trunk, self.pooled_stages = trunk.to(memory_format=torch.channels_last), pooled_stages
        width = sum(cast(list[int], trunk.config.hidden_sizes)[-pooled_stages:])
        self.head = nn.Sequential(nn.BatchNorm1d(width, affine=False), nn.Dropout(dropout), nn.Linear(width, classes))
        # Stored with the weights, so that loading them needs no hub.
        self.register_buffer("layout", torch.tensor(list(trunk.config.to_json_string().encode()), dtype=torch.uint8))

    @staticmethod
    def empty_trunk(layout: bytes) -> ResNetModel:
        with torch.device("meta"):
            trunk = ResNetModel(ResNetConfig.from_dict(json.loads(layout)))
        return trunk.to_empty(device="cpu")

    @property
    def depths(self) -> list[list[nn.Parameter]]:
        """The trunk's parameters, from its first layers to its last."""
        return [list(part.parameters()) for part in (self.trunk.embedder, *self.trunk.encoder.stages)]

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self._pooled(images))

    def centre_head_on(self, embeddings: Tensor) -> None:
        """A small corpus has too few batches for the head's running statistics to get there themselves."""
        statistics = {"running_mean": embeddings.mean(dim=0), "running_var": embeddings.var(dim=0)}
        self.head[0].load_state_dict(statistics | {"num_batches_tracked": torch.tensor(0)})

    def embeddings(self, images: Iterable[Tensor], device: str) -> Iterator[Tensor]:
        """The head's inputs. One image at a time, so that a result doesn't depend on the others in a batch."""
        state = arrays_digest(value.cpu().numpy() for value in self.trunk.state_dict().values())
        self.trunk.eval().to(device)
        for image in images:
            key = f"{state} {self.pooled_stages} {device}", arrays_digest([image.numpy()])
            if key not in _embeddings:
                with torch.no_grad():
                    _embeddings[key] = self._pooled(image[None].to(device))[0].cpu()
            yield _embeddings[key]
            if len(_embeddings) > _REMEMBERED:
                _embeddings.popitem(last=False)

    def _pooled(self, images: Tensor) -> Tensor:
        pixels = images[:, None].expand(-1, self.trunk.config.num_channels, -1, -1)
        stages = self.trunk(pixels.contiguous(memory_format=torch.channels_last), output_hidden_states=True)
        return torch.cat([stage.mean(dim=(2, 3)) for stage in stages.hidden_states[1:][-self.pooled_stages :]], dim=1)


_RANGE_DB = 80
_IMAGENET_MEAN, _IMAGENET_DEVIATION = 0.45, 0.226
_STRIPES = 2


def image_of(frames: np.ndarray, size: int) -> Tensor:
    """Time runs to the right and frequency upwards. The loudest point is white, whatever the recording's level."""
    decibels = torch.tensor(frames).T.flip(0)
    brightness = ((decibels - decibels.max()) / _RANGE_DB + 1).clamp(min=0)
    resized = nn.functional.interpolate(brightness[None, None], (size, size), mode="bilinear", antialias=True)
    return (resized[0, 0] - _IMAGENET_MEAN) / _IMAGENET_DEVIATION


def mask_stripes(image: Tensor, frequency: float, time: float, generator: torch.Generator | None = None) -> Tensor:
    """With stripes of up to these shares of its height and width set to its mean (Park et al., 2019)."""
    result = image.clone()
    for axis, widest in [(0, frequency), (1, time)] * _STRIPES:
        size, place = torch.rand(2, generator=generator).tolist()
        width = round(size * widest * len(image))
        result.narrow(axis, round(place * (len(image) - width)), width).fill_(image.mean())
    return result
