"""The sentences of a paper's methods that describe the pipeline: how audio became features, and the model."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from cry_experiments.common.text import count_noun, join_with_and
from cry_experiments.data.augmentation import ALL, MAX_AUGMENTED_CLIPS, NONE
from cry_experiments.data.feature_spec import TABLE
from cry_experiments.pipeline.ensemble import ENSEMBLE
from cry_experiments.reports.run_record import RunRecord
from feature_store.audio import SAMPLE_RATE
from feature_store.augmentation import KINDS
from feature_store.extractors.logmel import LogMel
from feature_store.preprocessing import MAX_PAUSE_SECONDS, NOISE_FLOOR_DBFS, TARGET_DBFS

_OPENSMILE = "from openSMILE (Eyben et al., 2010)"
_FEATURES = {
    "compare13": f"the 6,373 of ComParE 2013 (Schuller et al., 2013) {_OPENSMILE}",
    "compare16": f"the 6,373 of ComParE 2016 (Schuller et al., 2016) {_OPENSMILE}",
    "egemaps": f"the 88 of eGeMAPS, version 2 (Eyben et al., 2016) {_OPENSMILE}",
    "prosody": "prosodic measures from Praat through Parselmouth (Jadoul et al., 2018), with a pitch range for infants",
    "whisper": "the mean and standard deviation of each layer of Whisper's encoder (Radford et al., 2023)",
    "wav2vec2": "the mean and standard deviation of each layer of a wav2vec 2.0 model (Baevski et al., 2020)",
    "hubert": "the mean and standard deviation of each layer of a HuBERT model (Hsu et al., 2021)",
    "wavlm": "the mean and standard deviation of each layer of a WavLM model (Chen et al., 2022)",
    "mfcc": "13 mel-frequency cepstral coefficients with their first and second deltas",
    "logmel": "a log-mel spectrogram of 128 bands",
}
_FRAME_FEATURES = ("mfcc", "logmel")
_FEATURES_THAT_SET_THEIR_RATE = ("wav2vec2", "hubert", "wavlm")
_MODELS = {
    "boosting": "an ensemble of gradient-boosted trees",
    "cnn": "a residual network (He et al., 2016)",
    "fisher_vector": "a kernel ridge regression on Fisher vectors (Perronnin et al., 2010)",
    "gmm_ubm": "a Gaussian mixture with a universal background model (Reynolds et al., 2000)",
    "ivector": "a linear support vector machine on i-vectors (Dehak et al., 2011)",
    "kernel_ridge": "a ridge regression with a Gaussian kernel, its penalty set by an inner cross-validation",
    "knn": "a nearest-neighbour model",
    "linear_svc": "a linear support vector machine",
    "logistic": "a logistic regression",
    "majority": "a baseline that ignores the features",
    "mlp": "a multilayer perceptron",
    "naive_bayes": "a Gaussian naive Bayes classifier",
    "patternnet": "a network of tanh layers, trained by scaled conjugate gradient (Møller, 1993)",
    "random_forest": "a random forest (Breiman, 2001)",
    "random_subspace": "a random-subspace ensemble of trees (Ho, 1998)",
    "rbf_svc": "a support vector machine with a Gaussian kernel",
    "tabnet": "TabNet (Arik & Pfister, 2021)",
    "tree": "a decision tree",
}
_SELECTORS = {
    "anova": "their one-way ANOVA F",
    "cfs": "correlation-based subset selection (Hall, 2000)",
    "correlation": "their Pearson correlation with the class",
    "infogain": "information gain",
    "ps": "the PS filter of Loseva and Lipinsky ({cite their paper})",
    "ps_mcgp": "the PS filter and the multi-objective genetic programming of Loseva and Lipinsky ({cite their paper})",
}
_SETTINGS_WITH_A_SENTENCE = ("select", "scale", "clip", "class_weight")

# Asking the models for these would import torch or scikit-learn. A test holds them to what the models do.
FRAME_MODELS = ("cnn", "fisher_vector", "gmm_ubm", "ivector")
AUTO_C = {"linear_svc": 1.25, "logistic": 10}
AUTO_LEAF_FOR_CLASSES = 5
AUTO_LEAF_FOR_NUMBERS = 3


def describe_features(record: RunRecord) -> Iterator[str]:
    """Yield the sentences on how a training run's audio was prepared, measured and augmented."""
    options = record.options
    if options["features"] == TABLE:
        yield "The features were the columns of a table ({how they were measured})."
        return

    feature_sets = re.split(r",| \+ ", options["features"])  # a plus joins those of an ensemble's members
    yield _describe_decoding([_extractor_name(feature_set) for feature_set in feature_sets])
    if options.get("hear") == "cries":
        yield from _describe_trimming(feature_sets)
    if options.get("level") == "normalise":
        yield f"Each clip was scaled so that its loud frames were at {TARGET_DBFS} dBFS, or lower if a peak would clip."
        yield f"White noise at {NOISE_FLOOR_DBFS} dBFS was then added, the same to each, to mask rounding noise."
    elif "level" in options or options["model"] != ENSEMBLE:
        yield "Clips kept the level at which they were recorded."

    descriptions = [_describe_feature_set(feature_set, options["model"]) for feature_set in feature_sets]
    yield f"The features were {join_with_and(descriptions)}."
    yield from _describe_augmentation(record)


def describe_model(record: RunRecord, has_classes: bool) -> Iterator[str]:
    """Yield the sentences on a run's model, with its preprocessing and its settings."""
    options = record.options
    name = record.tags.model
    model = _MODELS.get(name, f"the estimator {name}")
    if name == "linear_svc" and not has_classes:
        model = "a ridge regression with the penalty 0.5 / C"

    if record.is_evaluation:
        yield f"A stored model ({options['model_uri']}), {model}, was applied unchanged."
        yield "It prepared its input, and took its features, as in its training."
        yield "{How it was trained: see the report of its training run.}"
        return
    if name == ENSEMBLE:
        yield from _describe_ensemble(options["settings"], has_classes)
        return

    yield from _describe_preprocessing(record, has_classes)
    if settings := _format_settings(record, has_classes):
        model += f" ({settings})"
    if has_classes and options["settings"].get("class_weight") == "balanced":
        model += ", with class weights inverse to the classes' frequencies"
    yield f"The model was {model}, and the random seed was {options['seed']}."
    if "from_model" in options:
        yield f"It was trained further from the stored model {options['from_model']}, whose preprocessing was kept."


def _extractor_name(feature_set: str) -> str:
    """Return a feature set's name without what follows a colon or an @."""
    return re.split("[:@]", feature_set)[0]


def _describe_decoding(extractors: Sequence[str]) -> str:
    rates = {name: LogMel.sample_rate if name == LogMel.name else SAMPLE_RATE for name in extractors}
    if len(set(rates.values())) == 1:
        resampled = f"{rates[extractors[0]]:,} Hz"
    else:
        resampled = join_with_and(f"{rate:,} Hz for {name}" for name, rate in rates.items())
    if any(name in _FEATURES_THAT_SET_THEIR_RATE or name not in _FEATURES for name in extractors):
        resampled += " ({or the rate that the encoder or extractor sets, if it sets another})"
    return (
        "Audio was mixed to mono, as the mean of its channels or the loudest one where they cancelled each other, "
        f"and resampled to {resampled}."
    )


def _describe_trimming(feature_sets: Sequence[str]) -> Iterator[str]:
    yield (
        f"Each stretch of quiet, told by its level, was cut to {MAX_PAUSE_SECONDS:g} s, "
        "and that at each end of a clip was set to half as much."
    )
    if "prosody" in map(_extractor_name, feature_sets):
        yield "For the prosodic measures, only the ends were cut."
    if any(name.startswith("compare1") for name in feature_sets):
        yield "For ComParE, each clip's smoothed long-term spectrum was then equalised."


def _describe_feature_set(feature_set: str, model: str) -> str:
    extractor = _extractor_name(feature_set)
    text = _FEATURES.get(extractor, "those of our own function")
    if feature_set not in _FEATURES:
        text += f" ({feature_set})"
    if extractor in _FRAME_FEATURES and model not in (*FRAME_MODELS, ENSEMBLE):
        text += ", as their means and deviations"
    return text


def _describe_augmentation(record: RunRecord) -> Iterator[str]:
    options = record.options
    augment = options.get("augment")
    if augment == NONE:
        return
    # An ensemble logs only the options on which its members agree.
    if options["model"] == ENSEMBLE and (augment is None or "copies" not in options):
        yield "The members differed in the altered copies that they trained on. {See the reports of their runs.}"
        return
    if augment is None:  # its release had no augmentation
        return

    kinds = KINDS if augment == ALL else augment.split(",")
    sounds = "generated noise and recorded speech (Asterisk's prompts)"
    if record.tags.augmentation_version == 1:
        sounds = "generated sounds"
    if "noise" in options:
        sounds += ", and with recordings of our own ({what they hold})"
    yield (
        f"Training clips were joined by up to {count_noun(options['copies'], 'copy')} each "
        f"(fewer if that would exceed {MAX_AUGMENTED_CLIPS:,} in all), "
        f"altered at random ({join_with_and(kinds)}) with {sounds}."
    )
    yield "No copy of a held-out clip was trained on."


def _describe_ensemble(settings: Mapping[str, Any], has_classes: bool) -> Iterator[str]:
    members = [
        f"{_MODELS.get(model, model)} ({model}, run {run_id})"
        for model, run_id in zip(settings["models"], settings["members"], strict=True)
    ]
    yield f"The model was the plain mean of {join_with_and(members)} ({{their methods: see each run's report}})."
    yield "Each member took only the features of its own run."
    if has_classes:
        yield "In each fold, a member's probabilities were first scaled by a temperature fitted on the other folds."


def _describe_preprocessing(record: RunRecord, has_classes: bool) -> Iterator[str]:
    settings = record.options["settings"]
    scale = settings.get("scale")  # a model of frames has none
    if scale == "none":
        yield "Features were not scaled; any missing value became the mean."
    elif scale is not None:
        steps = "standardised"
        if settings["clip"]:
            steps += f", clipped at {settings['clip']:g} standard deviations"
        if scale == "unit":
            steps += ", and divided by the square root of their number"
        yield f"Features were {steps}; any missing value became the mean."

    if selector := _get_selector(settings):
        method = _SELECTORS.get(selector, selector)
        if not has_classes:
            method += ", with the target's quartiles as classes"
        kept = count_noun(int(record.metrics["features_kept"]), "feature")
        yield f"They were selected by {method}; the final fit kept {kept}."
    if scale is not None and "from_model" not in record.options:
        yield "All preprocessing was learnt from the training clips of each fit alone."


def _get_selector(settings: Mapping[str, Any]) -> str | None:
    selector = settings.get("select")
    return None if selector == "none" else selector


def _format_settings(record: RunRecord, has_classes: bool) -> str:
    """Return 'name = value' for each setting that had an effect, and that no other sentence gives."""
    settings = record.options["settings"]
    selector = _get_selector(settings)
    texts = []
    for name, value in settings.items():
        is_unused = (name.startswith("keep") and not selector) or (name.startswith("mcgp_") and selector != "ps_mcgp")
        if is_unused or name in _SETTINGS_WITH_A_SENTENCE:
            continue
        shown = _explain_auto(record, name, has_classes) if value == "auto" else value
        texts.append(f"{name} = {shown:.4g}" if isinstance(shown, float) else f"{name} = {shown}")
    return ", ".join(texts)


def _explain_auto(record: RunRecord, setting: str, has_classes: bool) -> str:
    """Return what a setting of `auto` stood for: the model's rule, or else the value that the run logged."""
    model = record.tags.model
    if setting == "C" and model in AUTO_C:
        return f"{AUTO_C[model]} over the number of features"
    if setting == "min_samples_leaf" and model == "random_forest":
        return str(AUTO_LEAF_FOR_CLASSES if has_classes else AUTO_LEAF_FOR_NUMBERS)
    return record.params.get(f"resolved/{setting}", "auto")
