"""Whisper's encoder: the mean and deviation of every layer, over the clip's real length."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from feature_store.errors import InputError
from feature_store.extractors import Extractor
from feature_store.pretrained import Pretrained, find_pretrained

_SAMPLES_A_POSITION = 320


@dataclass(frozen=True)
class Whisper(Extractor):
    weights: str = "openai/whisper-base"
    name = "whisper"
    requirements = ("torch", "transformers", "huggingface-hub", "threadpoolctl")

    @cached_property
    def pretrained(self) -> Pretrained:
        return find_pretrained(self.weights)

    @property
    def spelling(self) -> str:
        return f"{self.name}:{self.pretrained}"

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {"revision": self.pretrained.revision, "pooling": "mean,deviation", "sample_rate": self.sample_rate}

    def variant(self, argument: str) -> Self:
        return replace(self, weights=argument)

    def feature_names(self) -> list[str]:
        config = json.loads((self.pretrained.folder / "config.json").read_bytes())
        if config.get("model_type") != "whisper":
            raise InputError(f"{self.pretrained.place} is no Whisper model. Try whisper:openai/whisper-base.")
        return [
            f"whisper{layer}_{statistic}{unit}"
            for layer in range(config["encoder_layers"] + 1)
            for statistic in ("mean", "deviation")
            for unit in range(config["d_model"])
        ]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        encoder, _ = _loaded(self.pretrained)
        pieces = math.ceil(len(samples) / (encoder.config.max_source_positions * _SAMPLES_A_POSITION))
        with threadpool_limits(1):  # the number of threads changes how sums are rounded
            moments = [
                [(states.mean(axis=0), (states**2).mean(axis=0)) for states in self._layers(piece)]
                for piece in np.array_split(samples, pieces)
            ]
        mean, square = np.mean(moments, axis=0).swapaxes(0, 1)
        return np.hstack([mean, np.sqrt((square - mean**2).clip(min=0))]).ravel().astype(np.float32)

    def _layers(self, samples: np.ndarray) -> Iterator[np.ndarray]:
        """The library's forward pass insists on 30 s of input. This one cuts the position table to the clip."""
        from torch.nn.functional import gelu

        encoder, front_end = _loaded(self.pretrained)
        spectrogram = front_end(samples, sampling_rate=self.sample_rate, padding="longest", return_tensors="pt")
        states = gelu(encoder.conv2(gelu(encoder.conv1(spectrogram.input_features)))).transpose(1, 2)
        states = states + encoder.embed_positions.weight[: states.shape[1]]
        for layer in encoder.layers:
            yield states[0].double().numpy()
            states = layer(states, None)
        yield encoder.layer_norm(states)[0].double().numpy()


@cache
def _loaded(pretrained: Pretrained) -> tuple[Any, Any]:
    from transformers import WhisperFeatureExtractor, WhisperModel

    encoder = pretrained.load(WhisperModel).encoder.eval().requires_grad_(False)
    return encoder, WhisperFeatureExtractor(feature_size=encoder.config.num_mel_bins)


EXTRACTOR = Whisper()
