"""WavLM, which adds relative positions to HuBERT and was pretrained on noisy and overlapping speech."""

from feature_store.extractors.wav2vec2 import Wav2Vec2


class WavLM(Wav2Vec2):
    """The WavLM encoder."""

    name = "wavlm"
    title = "WavLM"
    architecture = "WavLMModel"


EXTRACTOR = WavLM("microsoft/wavlm-base-plus")
