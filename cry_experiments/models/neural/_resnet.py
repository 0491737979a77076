"""The network of the `cnn`, a ResNet from transformers with a new head, and the images that it is given."""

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

_RANGE_DB = 80
_IMAGENET_MEAN = 0.45
_IMAGENET_DEVIATION = 0.226
_STRIPES_PER_AXIS = 2

_MAX_CACHED_EMBEDDINGS = 20_000
# A frozen trunk learns nothing from a fold's rows, so the fits of one process may share what it has computed.
_embedding_cache: OrderedDict[tuple[str, str], Tensor] = OrderedDict()


class ResNet(nn.Module):
    """A ResNet trunk, and a linear head on the mean outputs of its last `pooled_stages` stages."""

    def __init__(self, trunk: ResNetModel, pooled_stages: int, dropout: float, n_classes: int) -> None:
        super().__init__()
        self.trunk = trunk.to(memory_format=torch.channels_last)
        self.pooled_stages = pooled_stages
        width = sum(cast(list[int], trunk.config.hidden_sizes)[-pooled_stages:])
        self.head = nn.Sequential(nn.BatchNorm1d(width, affine=False), nn.Dropout(dropout), nn.Linear(width, n_classes))

        # The trunk's configuration is stored with the weights, so that loading them needs no hub.
        layout = trunk.config.to_json_string().encode()
        self.register_buffer("layout", torch.tensor(list(layout), dtype=torch.uint8))

    @staticmethod
    def empty_trunk(layout: bytes) -> ResNetModel:
        """Return a trunk of a stored layout, without spending time on initial weights."""
        with torch.device("meta"):
            trunk = ResNetModel(ResNetConfig.from_dict(json.loads(layout)))
        return trunk.to_empty(device="cpu")

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self._pool(images))

    def parameters_by_depth(self) -> list[list[nn.Parameter]]:
        """Return the parameters of each part, from the trunk's first layers to the head."""
        return [list(part.parameters()) for part in (self.trunk.embedder, *self.trunk.encoder.stages, self.head)]

    def set_head_statistics(self, embeddings: Tensor) -> None:
        """Set the head's running statistics. A small corpus has too few batches for them to get there themselves."""
        self.head[0].load_state_dict(
            {
                "running_mean": embeddings.mean(dim=0),
                "running_var": embeddings.var(dim=0),
                "num_batches_tracked": torch.tensor(0),
            }
        )

    def embed(self, images: Iterable[Tensor], device: str) -> Iterator[Tensor]:
        """Yield the head's input for each image. They go one at a time, so that none depends on others in a batch."""
        weights_digest = arrays_digest(value.cpu().numpy() for value in self.trunk.state_dict().values())
        trunk_key = f"{weights_digest} {self.pooled_stages} {device}"
        self.trunk.eval().to(device)
        for image in images:
            key = (trunk_key, arrays_digest([image.numpy()]))
            if key not in _embedding_cache:
                with torch.no_grad():
                    _embedding_cache[key] = self._pool(image[None].to(device))[0].cpu()
            yield _embedding_cache[key]
            if len(_embedding_cache) > _MAX_CACHED_EMBEDDINGS:
                _embedding_cache.popitem(last=False)

    def _pool(self, images: Tensor) -> Tensor:
        pixels = images[:, None].expand(-1, self.trunk.config.num_channels, -1, -1)
        output = self.trunk(pixels.contiguous(memory_format=torch.channels_last), output_hidden_states=True)
        stages = output.hidden_states[1:]  # the first is the embedder's
        return torch.cat([stage.mean(dim=(2, 3)) for stage in stages[-self.pooled_stages :]], dim=1)


def frames_to_image(frames: np.ndarray, size: int) -> Tensor:
    """Turn a clip's log-mel frames into a square image, with time to the right and frequency upwards.

    The loudest point is white, whatever the recording's level.
    """
    decibels = torch.tensor(frames).T.flip(0)
    brightness = ((decibels - decibels.max()) / _RANGE_DB + 1).clamp(min=0)
    resized = nn.functional.interpolate(brightness[None, None], (size, size), mode="bilinear", antialias=True)
    return (resized[0, 0] - _IMAGENET_MEAN) / _IMAGENET_DEVIATION


def mask_stripes(image: Tensor, frequency: float, time: float, generator: torch.Generator | None = None) -> Tensor:
    """Return the image with stripes set to its mean, as in SpecAugment (Park et al., 2019).

    A stripe covers up to the share `frequency` of its height, or `time` of its width.
    """
    masked = image.clone()
    for _ in range(_STRIPES_PER_AXIS):
        for axis, max_share in enumerate([frequency, time]):
            relative_width, relative_start = torch.rand(2, generator=generator).tolist()
            width = round(relative_width * max_share * len(image))
            start = round(relative_start * (len(image) - width))
            masked.narrow(axis, start, width).fill_(image.mean())
    return masked
