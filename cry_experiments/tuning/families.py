"""What `cry auto` tries: feature sets from the cheapest up, each with the models that suit it."""

from dataclasses import dataclass

from cry_experiments.data.feature_spec import DEFAULT_FEATURES
from feature_store.feature_set import FeatureSet


@dataclass(frozen=True)
class ModelFamily:
    """A feature set, with the names of the models to try on it."""

    features: str | None
    """None stands for a table's own columns."""
    models: tuple[str, ...]
    is_slow: bool = False
    """Whether it waits until the others have their augmentations, which it would otherwise leave no time for."""

    @property
    def name(self) -> str:
        return self.features or "the table"


_GENERAL_MODELS = ("linear_svc", "kernel_ridge", "logistic", "tabnet", "random_forest")
_ENCODER_MODELS = ("kernel_ridge", "logistic")
_AUDIO_FAMILIES = (
    ModelFamily(DEFAULT_FEATURES, ("linear_svc", "kernel_ridge", "tabnet")),
    ModelFamily("mfcc", ("fisher_vector", "ivector")),
    ModelFamily("whisper", _ENCODER_MODELS),
    ModelFamily("whisper:openai/whisper-small", _ENCODER_MODELS),
    ModelFamily("logmel", ("cnn",), is_slow=True),
)


def choose_model_families(is_table: bool, features: object) -> tuple[ModelFamily, ...]:
    """Return the model families to try. Any `features` that the user chose take the place of all others."""
    if features is not None:
        return (ModelFamily(FeatureSet.spelling_of(features), _GENERAL_MODELS),)
    if is_table:
        return (ModelFamily(None, _GENERAL_MODELS),)
    return _AUDIO_FAMILIES
