"""HuBERT, which has the layers of wav2vec 2.0 and was pretrained to predict clusters of frames."""

from feature_store.extractors.wav2vec2 import Wav2Vec2


class Hubert(Wav2Vec2):
    """The HuBERT encoder."""

    name = "hubert"
    title = "HuBERT"
    architecture = "HubertModel"


EXTRACTOR = Hubert("facebook/hubert-base-ls960")
