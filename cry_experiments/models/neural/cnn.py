"""A ResNet on log-mel images. By default only a new head is trained, which needs no GPU."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Annotated, Any, ClassVar, Literal, Self, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.config import CommaSeparated, normalise_keys
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.neural._network import Network
from cry_experiments.models.neural._resnet import ResNet, ResNetConfig, ResNetModel, frames_to_image, mask_stripes
from cry_experiments.models.neural._training import ParameterGroup, Stage
from feature_store.pretrained import find_pretrained

_BACKBONES = {"resnet50": "microsoft/resnet-50", "resnet18": "microsoft/resnet-18"}
_TRAINING_COST = 3.5
"""Training the whole network on an image takes as long as this many forward passes."""
_MAX_BATCH_NORM_IMAGES = 128


class Cnn(Network):
    """A ResNet that trains in up to two stages: its head alone, and then all of it."""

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

    def build(self, n_features: int, n_classes: int) -> nn.Module:
        source = find_pretrained(self._backbone_source)
        if self.pretrained:
            trunk = source.load(ResNetModel)
        else:
            trunk = ResNetModel(ResNetConfig.from_pretrained(source.folder))
        return ResNet(trunk, self.pooled_stages, self.dropout, n_classes)

    def build_for(self, weights: Weights) -> nn.Module:
        trunk = ResNet.empty_trunk(weights["layout"].tobytes())
        network = ResNet(trunk, self.pooled_stages, self.dropout, n_classes=weights["shape"][1])
        network.layout = torch.tensor(weights["layout"])
        return network

    @torch.no_grad()
    def outputs(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        resnet = cast(ResNet, self.restore(weights).eval())
        embeddings = list(resnet.embed(self._images(features), self._scoring_device))
        return resnet.head(torch.stack(embeddings)).numpy()

    def stages(self, network: nn.Module, data: TrainingData, context: FitContext) -> Iterator[Stage]:
        resnet = cast(ResNet, network)
        frozen_count = round(self.frozen_share * self.epochs)
        frozen_epochs = range(1, frozen_count + 1)
        tuning_epochs = range(frozen_count + 1, self.epochs + 1)

        # Progress is measured in forward passes of each image.
        frozen_work = 1 + self.masked_copies if frozen_epochs else 0
        frozen_progress = frozen_work / (frozen_work + len(tuning_epochs) * _TRAINING_COST)

        if frozen_epochs and tuning_epochs:
            self._adapt_batch_norms(resnet, data.train.features, context.device)
        if frozen_epochs:
            yield replace(self._frozen_stage(resnet, frozen_epochs, data, context), progress=(0, frozen_progress))
        if tuning_epochs:
            yield replace(self._tuning_stage(resnet, tuning_epochs, data, context), progress=(frozen_progress, 1))

    def with_scoring_device(self, device: str) -> Self:
        model = self.model_copy()
        model._scoring_device = device
        return model

    def with_pinned_weights(self) -> Self:
        return self.changed({"backbone": str(find_pretrained(self._backbone_source))})

    def for_further_training(self, settings: Mapping[str, Any]) -> Self:
        settings = normalise_keys(settings, self.names())
        # A preset names the backbone without the revision that the stored settings have pinned.
        unpinned_backbone = self.backbone.rpartition("@")[0]
        if self.changed(settings)._backbone_source == unpinned_backbone:
            del settings["backbone"]
        return super().for_further_training(settings)

    @property
    def _backbone_source(self) -> str:
        """The backbone's hub name or folder."""
        return _BACKBONES.get(self.backbone.lower().replace("-", ""), self.backbone)

    def _images(self, clips: Iterable[np.ndarray]) -> Iterator[Tensor]:
        return (frames_to_image(np.asarray(clip), self.image_size) for clip in clips)

    def _image_batch(self, clips: Iterable[np.ndarray]) -> Tensor:
        return torch.stack(list(self._images(clips)))

    def _adapt_batch_norms(self, network: ResNet, clips: np.ndarray, device: str) -> None:
        """Fit the batch norms' statistics to the spectrograms before the head trains.

        Unfrozen, they follow the spectrograms, and a head that had learnt under ImageNet's statistics would be lost.
        """
        sample = clips[torch.randperm(len(clips))[:_MAX_BATCH_NORM_IMAGES].tolist()]
        batches = np.split(sample, np.cumsum(self.batch_sizes(len(sample)))[:-1])
        update_bn(map(self._image_batch, batches), network.to(device), torch.device(device))

    def _frozen_stage(self, network: ResNet, epochs: range, data: TrainingData, context: FitContext) -> Stage:
        """Return the stage that trains the head alone. The trunk sees each image once, and not in every epoch."""
        clips = data.train.features
        validation_clips = data.validation.features if data.validation else clips[:0]
        views = 1 + self.masked_copies
        images = chain(self._images_with_masked_views(clips, context.seed), self._images(validation_clips))
        sizes = [len(clips) * views, len(validation_clips)]

        embeddings = []
        for embedding in network.embed(images, context.device):
            embeddings.append(embedding)
            context.observer(ProgressEvent(len(embeddings), sum(sizes), {}, "images"))
        train, validation = torch.stack(embeddings).to(context.device).split(sizes)
        network.set_head_statistics(train)

        def train_inputs(rows: Tensor) -> Tensor:
            random_view = torch.randint(views, rows.shape).to(rows.device)
            return train[rows * views + random_view]

        groups = [ParameterGroup(network.head.parameters(), self.learning_rate)]
        return Stage(network.head, epochs, groups, train_inputs, validation_inputs=lambda rows: validation[rows])

    def _images_with_masked_views(self, clips: np.ndarray, seed: int) -> Iterator[Tensor]:
        for image in self._images(clips):
            yield image
            # Seeded by the image, so that every fold draws the same views and the trunk sees them once.
            generator = torch.Generator().manual_seed(seed + int(1000 * image.abs().sum()))
            for _ in range(self.masked_copies):
                yield mask_stripes(image, self.frequency_mask, self.time_mask, generator)

    def _tuning_stage(self, network: ResNet, epochs: range, data: TrainingData, context: FitContext) -> Stage:
        """Return the stage that trains the whole network, on images that are masked anew in each epoch."""
        clips = data.train.features
        validation_clips = data.validation.features if data.validation else clips[:0]
        seen_this_epoch = 0

        def train_inputs(rows: Tensor) -> Tensor:
            nonlocal seen_this_epoch
            seen_this_epoch = seen_this_epoch % len(clips) + len(rows)
            context.observer(ProgressEvent(seen_this_epoch, len(clips), {}, "this epoch"))
            images = self._images(clips[rows.tolist()])
            masked = [mask_stripes(image, self.frequency_mask, self.time_mask) for image in images]
            return torch.stack(masked).to(context.device)

        def validation_inputs(rows: Tensor) -> Tensor:
            return self._image_batch(validation_clips[rows.tolist()]).to(context.device)

        follows_frozen_stage = epochs[0] > 1
        rate_range = self.tuning_rates if follows_frozen_stage else (self.learning_rate,)
        parts = network.parameters_by_depth()
        rates = np.geomspace(rate_range[0], rate_range[-1], len(parts)).tolist()
        groups = [ParameterGroup(parameters, rate) for parameters, rate in zip(parts, rates, strict=True)]

        mixed = _has_half_precision(context.device) if self.mixed_precision == "auto" else self.mixed_precision
        return Stage(network, epochs, groups, train_inputs, validation_inputs, mixed_precision=mixed)


MODEL = Cnn


def _has_half_precision(device: str) -> bool:
    if device == "cpu":  # without these instructions, a CPU would emulate them slowly
        return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
    return device.startswith("cuda")
