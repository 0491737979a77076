"""The encoders that take the waveform: wav2vec 2.0, HuBERT and WavLM."""

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from feature_store.audio import SAMPLE_RATE
from feature_store.extractors._encoder import Encoder
from feature_store.pretrained import Pretrained

if TYPE_CHECKING:
    from torch import Tensor

_MAX_PIECE_SECONDS = 15
"""These models were pretrained on crops of 15 to 20 s, and the cost of attention grows with the square."""


class Wav2Vec2(Encoder):
    """An encoder of the waveform. `architecture` names its class in transformers."""

    name = "wav2vec2"
    title = "wav2vec 2.0"
    size_keys = ("num_hidden_layers", "hidden_size")
    other_files = ("preprocessor_config.json", "processor_config.json")
    architecture = "Wav2Vec2Model"

    @cached_property
    def _preprocessing(self) -> Mapping[str, Any]:
        """The preprocessor's settings. If it was saved as part of a processor, that one's file has them."""
        settings = self.pretrained.read_json("preprocessor_config.json")
        if settings:
            return settings
        return dict(self.pretrained.read_json("processor_config.json").get("feature_extractor", {}))

    @property
    def _standardises(self) -> bool:
        return bool(self._preprocessing.get("do_normalize", True))

    @property
    def sample_rate(self) -> int:  # type: ignore[override]
        return int(self._preprocessing.get("sampling_rate", SAMPLE_RATE))

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {**super().settings, "do_normalize": self._standardises, "piece_seconds": _MAX_PIECE_SECONDS}

    @classmethod
    def load_network(cls, pretrained: Pretrained) -> Any:
        """Load it without a decoder's adapter, or the vector for masking frames, which many checkpoints lack."""
        import transformers

        options = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0}
        if pretrained.read_json("config.json").get("add_adapter"):
            options["add_adapter"] = False
        return pretrained.load(getattr(transformers, cls.architecture), **options)

    def max_samples(self, network: Any) -> int:
        return _MAX_PIECE_SECONDS * self.sample_rate

    def hidden_states(self, network: Any, samples: np.ndarray) -> list["Tensor"]:
        import torch

        if self._standardises:
            samples = (samples - samples.mean()) / np.sqrt(samples.var() + 1e-7)
        waveform = torch.tensor(samples[None], dtype=torch.float32, device=network.device)
        output = network(waveform, output_hidden_states=True, return_dict=True)
        # Whether the library's last state has been through a final layer norm depends on its version.
        return [*output.hidden_states[:-1], output.last_hidden_state]


class Hubert(Wav2Vec2):
    """HuBERT, which has the layers of wav2vec 2.0 and was pretrained to predict clusters of frames."""

    name = "hubert"
    title = "HuBERT"
    architecture = "HubertModel"


class WavLM(Wav2Vec2):
    """WavLM, which adds relative positions to HuBERT and was pretrained on noisy and overlapping speech."""

    name = "wavlm"
    title = "WavLM"
    architecture = "WavLMModel"


EXTRACTORS = {
    "wav2vec2": Wav2Vec2("facebook/wav2vec2-base-960h"),
    "hubert": Hubert("facebook/hubert-base-ls960"),
    "wavlm": WavLM("microsoft/wavlm-base-plus"),
}
