"""Whisper's encoder, which takes a log-mel spectrogram."""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from feature_store.extractors._encoder import Encoder
from feature_store.pretrained import Pretrained

if TYPE_CHECKING:
    from torch import Tensor

_SAMPLES_PER_POSITION = 320


class Whisper(Encoder):
    """The encoder half of Whisper, run on the clip's real length."""

    name = "whisper"
    title = "Whisper"
    size_keys = ("encoder_layers", "d_model")

    @classmethod
    def load_network(cls, pretrained: Pretrained) -> Any:
        from transformers.models.whisper.modeling_whisper import WhisperEncoder

        return pretrained.load(WhisperEncoder, key_mapping={r"^(?:model\.)?encoder\.": ""})

    def max_samples(self, network: Any) -> int:
        return int(network.config.max_source_positions) * _SAMPLES_PER_POSITION

    def hidden_states(self, network: Any, samples: np.ndarray) -> Iterator["Tensor"]:
        """Run the layers with the position table cut to the clip. The library's forward pass insists on 30 s."""
        from torch.nn.functional import gelu

        front_end = _front_end(network.config.num_mel_bins)
        spectrogram = front_end(samples, sampling_rate=self.sample_rate, padding="longest", return_tensors="pt")
        states = gelu(network.conv1(spectrogram.input_features.to(network.device)))
        states = gelu(network.conv2(states)).transpose(1, 2)
        states = states + network.embed_positions.weight[: states.shape[1]]
        for layer in network.layers:
            yield states
            states = layer(states, None)
        yield network.layer_norm(states)


@cache
def _front_end(bands: int) -> Any:
    from transformers import WhisperFeatureExtractor

    return WhisperFeatureExtractor(feature_size=bands)


EXTRACTOR = Whisper("openai/whisper-base")
