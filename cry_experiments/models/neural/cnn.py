"""A ResNet on log-mel images. By default only a new head is trained, which needs no GPU."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.config import CommaSeparated, normalise_keys
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.neural._network import Network, Stage
from cry_experiments.models.neural._resnet import ResNet, ResNetConfig, ResNetModel, image_of, mask_stripes
from feature_store.pretrained import find_pretrained

_BACKBONES = {"resnet50": "microsoft/resnet-50", "resnet18": "microsoft/resnet-18"}
_FORWARD_PASSES_IN_AN_UPDATE = 3.5
_IMAGES_FOR_BATCH_NORMS = 128


class Cnn(Network):
    requirements = ("torch", "transformers")
    frames = "logmel"
    architecture = ("backbone", "image_size", "pooled_stages")
    search_space: ClassVar = {
        "pooled_stages": Range(low=1, high=4),
        "dropout": Range(low=0, high=0.8),
        "learning_rate": Range(low=3e-4, high=1e-2, log=True),
        "weight_decay": Range(low=1e-3, high=1, log=True),
        "mixup": Range(low=0, high=1),
    }

    backbone: str = Field("resnet50", description="resnet50, resnet18, or a ResNet's hub name or folder")
    pretrained: bool = True
    image_size: int = Field(224, ge=32, le=1024)
    pooled_stages: int = Field(4, ge=1, le=4, description="The head sees so many of the last stages")
    dropout: float = Field(0.5, ge=0, lt=1)
    epochs: PositiveInt = 20
    frozen_share: float = Field(1, ge=0, le=1, description="The share of the epochs in which only the head trains")
    batch_size: int = Field(32, ge=2)
    learning_rate: float = Field(3e-3, gt=0, description="Of the first stage")
    tuning_rates: Annotated[tuple[PositiveFloat, ...], CommaSeparated] = Field(
        (1e-4, 1e-3), min_length=1, max_length=2, description="After the head alone, from the first layers to it"
    )
    weight_decay: float = Field(0.01, ge=0)
    time_mask: float = Field(0.15, ge=0, lt=1, description="While the trunk trains, and in `masked_copies`")
    frequency_mask: float = Field(0.15, ge=0, lt=1, description="Likewise")
    masked_copies: NonNegativeInt = Field(0, description="Of each training image, while only the head trains")
    mixed_precision: Literal["auto"] | bool = Field("auto", description="auto: where the hardware has it")

    _scoring_device: str = "cpu"

    def with_scoring_device(self, device: str) -> Self:
        model = self.model_copy()
        model._scoring_device = device
        return model

    def with_pinned_weights(self) -> Self:
        return self.changed({"backbone": str(find_pretrained(self._place))})

    def for_further_training(self, settings: Mapping[str, Any]) -> Self:
        """A preset names the backbone that the stored settings have pinned."""
        named = normalise_keys(settings, self.names())
        if self.changed(named)._place == self.backbone.rpartition("@")[0]:
            del named["backbone"]
        return super().for_further_training(named)

    @property
    def _place(self) -> str:
        return _BACKBONES.get(self.backbone.lower().replace("-", ""), self.backbone)

    def build(self, n_features: int, n_classes: int) -> nn.Module:
        source = find_pretrained(self._place)
        trunk = (
            source.load(ResNetModel) if self.pretrained else ResNetModel(ResNetConfig.from_pretrained(source.folder))
        )
        return ResNet(trunk, self.pooled_stages, self.dropout, n_classes)

    def skeleton(self, weights: Weights) -> nn.Module:
        trunk = ResNet.empty_trunk(weights["layout"].tobytes())
        network = ResNet(trunk, self.pooled_stages, self.dropout, weights["shape"][1])
        network.layout = torch.tensor(weights["layout"])
        return network

    def stages(self, network: nn.Module, data: TrainingData, context: FitContext) -> Iterator[Stage]:
        frozen = round(self.frozen_share * self.epochs)
        frozen_work = bool(frozen) * (1 + self.masked_copies)
        share = frozen_work / (frozen_work + (self.epochs - frozen) * _FORWARD_PASSES_IN_AN_UPDATE)
        if 0 < frozen < self.epochs:
            self._adapt_batch_norms(cast(ResNet, network), data.train.features, context)
        if frozen:
            yield self._head_alone(cast(ResNet, network), range(1, frozen + 1), (0, share), data, context)
        if frozen < self.epochs:
            yield self._everything(cast(ResNet, network), range(frozen + 1, self.epochs + 1), (share, 1), data, context)

    def _adapt_batch_norms(self, network: ResNet, clips: np.ndarray, context: FitContext) -> None:
        """Unfrozen, they follow the spectrograms. A head that had learnt under ImageNet's statistics would be lost."""
        sample = clips[torch.randperm(len(clips))[:_IMAGES_FOR_BATCH_NORMS].tolist()]
        batches = np.split(sample, np.cumsum(self.batches(len(sample)))[:-1])
        update_bn(
            (torch.stack(list(self._images(batch))) for batch in batches),
            network.to(context.device),
            torch.device(context.device),
        )

    def _head_alone(
        self, network: ResNet, epochs: range, shares: tuple[float, float], data: TrainingData, context: FitContext
    ) -> Stage:
        """The trunk sees each image once, and not in every epoch."""
        clips, views = data.train.features, 1 + self.masked_copies
        held = data.validation.features if data.validation else clips[:0]

        def images() -> Iterator[Tensor]:
            for image in self._images(clips):
                yield image
                # Seeded by the image, so that every fold draws the same copies and the trunk sees them once.
                generator = torch.Generator().manual_seed(context.seed + int(1000 * image.abs().sum()))
                yield from (
                    mask_stripes(image, self.frequency_mask, self.time_mask, generator) for _ in range(1, views)
                )
            yield from self._images(held)

        found, total = [], len(clips) * views + len(held)
        for embedding in network.embeddings(images(), context.device):
            found.append(embedding)
            context.observer(ProgressEvent(len(found), total, {}, "images"))
        train, validation = torch.stack(found).to(context.device).split([len(clips) * views, len(held)])
        network.centre_head_on(train)

        def any_view(rows: Tensor) -> Tensor:
            return train[rows * views + torch.randint(views, rows.shape).to(rows.device)]

        rates = [(network.head.parameters(), self.learning_rate)]
        return Stage(network.head, epochs, rates, any_view, validation.__getitem__, shares)

    def _everything(
        self, network: ResNet, epochs: range, shares: tuple[float, float], data: TrainingData, context: FitContext
    ) -> Stage:
        clips, seen = data.train.features, 0
        held = data.validation.features if data.validation else clips[:0]

        def train(rows: Tensor) -> Tensor:
            nonlocal seen
            seen = seen % len(clips) + len(rows)
            context.observer(ProgressEvent(seen, len(clips), {}, "this epoch"))
            images = self._images(clips[rows.tolist()])
            return torch.stack([mask_stripes(image, self.frequency_mask, self.time_mask) for image in images]).to(
                context.device
            )

        def validation(rows: Tensor) -> Tensor:
            return torch.stack(list(self._images(held[rows.tolist()]))).to(context.device)

        groups = [*network.depths, list(network.head.parameters())]
        ends = self.tuning_rates if epochs[0] > 1 else (self.learning_rate,)
        rates = np.geomspace(ends[0], ends[-1], len(groups)).tolist()
        mixed = _has_half_precision(context.device) if self.mixed_precision == "auto" else self.mixed_precision
        return Stage(network, epochs, list(zip(groups, rates, strict=True)), train, validation, shares, mixed)

    def _images(self, clips: Iterable[np.ndarray]) -> Iterator[Tensor]:
        return (image_of(np.asarray(clip), self.image_size) for clip in clips)

    @torch.no_grad()
    def outputs(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        resnet = cast(ResNet, self.restore(weights).eval())
        return resnet.head(torch.stack(list(resnet.embeddings(self._images(features), self._scoring_device)))).numpy()


def _has_half_precision(device: str) -> bool:
    """A CPU without these instructions would emulate them, slowly."""
    if device == "cpu":
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return device.startswith("cuda")


MODEL = Cnn
