"""What a run is asked to do: a preset, then a config file, then options, each overriding the last."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, cast

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, field_validator, model_validator

from cry_experiments.common.text import casefold, read_text
from cry_experiments.options import (
    AugmentationOptions,
    CorpusOptions,
    FeatureOptions,
    ModelOptions,
    Names,
    RobustnessOptions,
    RuntimeOptions,
    ScreeningOptions,
    SearchOptions,
    SegmentationOptions,
    SplitOptions,
    TableOptions,
    option_names,
    option_names_of_type,
)
from feature_store.errors import InputError, require_format, unknown_name_error

FORMAT_VERSION = 3
EARLIER_DETECTOR = "0.3.0"
"""The name by which `--detector` takes the detector of that release."""
PRESETS = Path(__file__).with_name("presets")

FINAL_MODEL_OPTIONS = option_names(ScreeningOptions, RobustnessOptions)
"""The options that a sweep, an ensemble and `cry auto` apply to their final model alone."""

_FIXED_BY_MANIFEST = (
    "label",
    "label_pattern",
    "classes",
    "subject",
    "subject_pattern",
    "group",
    "segment",
    "window",
    "hop",
    "tier",
)
_CORPUS_OPTIONS = (*_FIXED_BY_MANIFEST, "data", "manifest", "task", "detector", *option_names(TableOptions))
"""The options that decide which clips a corpus has, and what is known of them."""

_EARLIER_DEFAULTS = {
    "1": {"hear": "recording", "level": "keep", "augment": "none"},
    "2": {"hear": "recording"},
}
"""What a file of an earlier format version means by an option that it leaves out, where today's default differs."""


def split_names(names: str | Sequence[str] | None) -> list[str]:
    """Return a list of names, which may have been given as one text, such as `a,b` or `[a, b]`."""
    return list(cast(Sequence[str], _split_commas(names or [])))


def _split_commas(value: object) -> object:
    if not isinstance(value, str | int | float):
        return value
    without_brackets = re.sub(r"^[\[(](.*)[\])]$", r"\1", str(value).strip())
    return [item.strip() for item in without_brackets.split(",") if item.strip()]


CommaSeparated = BeforeValidator(_split_commas)
"""Lets a setting that is a tuple be typed as `512,256`."""


def match_name(key: str, names: Iterable[str]) -> str | None:
    """Return the name that a key stands for, whatever its letter case and its hyphens or underscores."""
    wanted = casefold(key).replace("-", "_")
    for name in names:
        if casefold(name) == wanted:
            return name
    return None


def normalise_keys(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Return the values under the names that their keys stand for, and refuse a key that stands for none."""
    normalised = {}
    for key, value in values.items():
        name = match_name(str(key), names)
        if name is None:
            raise unknown_name_error("setting", str(key), names)
        normalised[name] = str(value) if isinstance(value, Path) else value
    return normalised


class Settings(BaseModel):
    """A base class for validated, immutable values that users set, such as a model's hyperparameters."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate a user's values. A misspelt key or a bad value raises an `InputError` that names it."""
        try:
            return cls.model_validate(normalise_keys(values, cls.names()))
        except ValidationError as error:
            problem = error.errors()[0]
            place = f"{problem['loc'][0]} = '{problem['input']}': " if problem["loc"] else ""
            raise InputError(f"{place}{problem['msg'].removeprefix('Value error, ')}.") from error

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.model_fields)

    def changed(self, values: Mapping[str, Any]) -> Self:
        """Return a validated copy in which some values are replaced."""
        return self.parse({**self.model_dump(), **values})


class Segmentation(SegmentationOptions, Settings):
    """How recordings are cut into clips. If no way is chosen, a corpus's own segments are used."""

    @model_validator(mode="after")
    def _check_one_way(self) -> Self:
        if self.hop and not self.window:
            raise ValueError("--hop needs --window")
        if self.window and self.segment == "cries":
            raise ValueError("--window and --segment cries are two ways to cut. Choose one")
        return self

    @property
    def chosen(self) -> bool:
        """Whether the user asked for a way of cutting."""
        return bool(self.segment or self.window)

    @property
    def segmentation(self) -> "Segmentation":
        """The options of cutting alone, without the rest of a `Config`."""
        return Segmentation.parse({name: getattr(self, name) for name in Segmentation.names()})


# pydantic orders fields from the last base class to the first, and so does config.yaml.
class Config(
    RuntimeOptions,
    SearchOptions,
    ModelOptions,
    RobustnessOptions,
    ScreeningOptions,
    SplitOptions,
    AugmentationOptions,
    FeatureOptions,
    Segmentation,
    TableOptions,
    CorpusOptions,
):
    """All the options of a command, validated. `options.py` declares and explains them.

    Attributes:
        model: A model's name, or a scikit-learn estimator.
        fixed_settings: The settings that the user gave directly, which a sweep doesn't tune.
        config_file: The config file that the options came from, if any.
        corpus_fingerprint: That of the manifest which the file's run logged. A hand-written file has none.
        overrides_corpus: Whether the user gave an option, beside that file, that may lead to another corpus.
    """

    format_version: int = FORMAT_VERSION
    model: Any = "tabnet"
    fixed_settings: tuple[str, ...] = ()
    config_file: str | None = None
    corpus_fingerprint: str | None = None
    overrides_corpus: bool = False

    @field_validator(*option_names_of_type(Names), mode="before")
    @classmethod
    def _split_lists(cls, names: object) -> object:
        return _split_commas(names)

    @field_validator("hear", "level", "folds", "task", mode="before")
    @classmethod
    def _accept_any_spelling(cls, word: object) -> object:
        return casefold(word).replace("z", "s") if isinstance(word, str) else word

    @field_validator("augment", mode="before")
    @classmethod
    def _join_augmentations(cls, kinds: Any) -> str | None:
        if kinds is None:
            return None
        return ",".join(casefold(str(kind)) for kind in split_names(kinds)) or "none"

    @field_validator("subject_pattern", "label_pattern")
    @classmethod
    def _check_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError(r"put the part to take in parentheses, as in '^(baby\d+)'")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from error
        return pattern

    @model_validator(mode="after")
    def _check_one_source_of_subjects(self) -> Self:
        if self.subject and self.subject_pattern:
            raise ValueError("--subject and --subject-pattern each give the subjects. Choose one")
        return self

    @model_validator(mode="after")
    def _check_threshold(self) -> Self:
        if self.sensitivity and self.specificity:
            raise ValueError("--sensitivity and --specificity each set the threshold. Choose one")
        if (self.sensitivity or self.specificity) and not self.positive:
            raise ValueError("A threshold needs --positive, the class that is screened for")
        return self

    @property
    def sets_augmentation(self) -> bool:
        """Whether the user gave any option of augmentation."""
        return bool(self.augment or self.copies or self.noise)

    def without_augmentation(self) -> Self:
        return self.model_copy(update={"augment": "none", "copies": None, "noise": None})

    def as_in_earlier_releases(self) -> dict[str, Any]:
        """Return the options that make it find cries as releases up to 0.3.0 did, where it has to find any."""
        options = {}
        if self.segment == "cries" and not self.detector:
            options["detector"] = EARLIER_DETECTOR
        if isinstance(self.features, str) and "prosody" in split_names(self.features):
            names = ["prosody:1" if name == "prosody" else name for name in split_names(self.features)]
            options["features"] = ",".join(names)
        return options

    def without_final_options(self) -> Self:
        """Return the config without the options that a search applies to its final model alone."""
        return self.model_copy(update={name: Config.model_fields[name].default for name in FINAL_MODEL_OPTIONS})

    def options(self) -> dict[str, Any]:
        """Return the options that are set and that decide a single run's result. A run logs these."""
        unlogged = {"format_version", "settings", "fixed_settings", "preset"}
        unlogged.update(["config_file", "corpus_fingerprint", "overrides_corpus"])
        unlogged.update(option_names(SearchOptions, RuntimeOptions))
        values = {"model": None, **self.model_dump(mode="json", exclude=unlogged)}  # the model comes first
        return {name: value for name, value in values.items() if value not in (None, [])}

    def with_runtime_of(self, other: "Config") -> Self:
        """Complete a logged config with what no run can log: the runtime options, and any DataFrame."""
        runtime = {name: getattr(other, name) for name in option_names(RuntimeOptions)}
        if not isinstance(other.data, str):
            runtime["data"] = other.data
        return self.model_copy(update=runtime | {"corpus_fingerprint": None})  # its callers compare the folds

    def to_yaml(self) -> str:
        """Return the config file that repeats the run."""
        values = {"format_version": FORMAT_VERSION, **self.options(), "settings": self.settings}
        if self.corpus_fingerprint:
            values["corpus_fingerprint"] = self.corpus_fingerprint
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def resolve_config(
    model: Any = None,
    *,
    config: str | Path | None = None,
    select: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Config:
    """Merge a command's options with its config file and its preset, and validate the result.

    An option that is None, or a flag that is False, is left to the file, the preset or the default.
    """
    from_file = _read_config_file(Path(config)) if config else {}
    if isinstance(model, str) and from_file.get("model", model) != model and ":" not in model:
        raise InputError(f"{config} is for {from_file['model']}, not {model}. Train that model, or edit the file.")

    settings = dict(settings or {})
    if select:
        settings["select"] = select
    for flag in option_names_of_type(bool | None):
        options[flag] = options.get(flag) or None
    given = _drop_blanks(options | {"model": model, "settings": settings, "fixed_settings": tuple(settings)})

    requested = {"model": Config().model} | from_file | given
    from_preset = {}
    if "preset" in requested:
        from_preset = _read_config_file(_find_preset(str(requested["model"]), requested["preset"]))

    merged: dict[str, Any] = {}
    for layer in (from_preset, from_file, given):
        merged = _override(merged, layer)
    if config:
        merged |= {"config_file": config, "overrides_corpus": any(name in given for name in _CORPUS_OPTIONS)}

    contradicted = [name for name in _FIXED_BY_MANIFEST if name in given]
    if "manifest" in merged and contradicted:
        raise InputError(
            "A run's manifest has its clips' labels, subjects and segments already. "
            f"Leave out --{contradicted[0].replace('_', '-')}, or give --data without --manifest."
        )
    return Config.parse(merged)


def _override(earlier: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    """Return the earlier options overridden by the later, without those that the later make meaningless."""
    earlier = dict(earlier)
    if "search_space" in later:
        earlier.pop("grid", None)
    if "subject" in later or "subject_pattern" in later:
        earlier |= {"subject": None, "subject_pattern": None}
    if "data" in later:
        earlier.pop("manifest", None)
    if casefold(str(later.get("augment", ""))) == "none":
        earlier |= {"copies": None, "noise": None}

    new_settings = {str(key).replace("-", "_"): value for key, value in later.get("settings", {}).items()}
    kept_settings = {
        key: value for key, value in earlier.get("settings", {}).items() if not match_name(key, new_settings)
    }
    return earlier | later | {"settings": kept_settings | new_settings}


def _find_preset(model: str, preset: str) -> Path:
    paths = list((PRESETS / "any").glob("*.yaml"))
    if model.isidentifier():  # a built-in model, and not file.py:name
        paths += (PRESETS / model).glob("*.yaml")
    files = {path.stem: path for path in paths}
    if preset not in files:
        raise unknown_name_error(f"{model} preset", preset, files)
    return files[preset]


def _read_config_file(path: Path) -> dict[str, Any]:
    try:
        # Every value stays text until its field converts it, so the class 010 doesn't become the number 8.
        values = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} should hold lines of the form `key: value`, as a run's config.yaml does.")

    version = str(values.get("format_version"))
    try:
        if version.isdecimal():
            require_format("The file", int(version), FORMAT_VERSION)
        values = _drop_blanks(normalise_keys(values, Config.names()))
        values = _EARLIER_DEFAULTS.get(version, {}) | values | {"format_version": FORMAT_VERSION}
        config = Config.parse(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if version in _EARLIER_DEFAULTS:
        values |= config.as_in_earlier_releases()
    return values


def _drop_blanks(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not _is_blank(value)}


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and value in ("", "null", "~"))
