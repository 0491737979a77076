"""What a run is asked to do: a preset, then a config file, then options, each overriding the last."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, cast

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from cry_experiments.common.text import casefold, read_text
from feature_store.errors import InputError, require_format, unknown_name_error

FORMAT_VERSION = 3
_EARLIER_DEFAULTS = {"1": {"hear": "recording", "level": "keep", "augment": "none"}, "2": {"hear": "recording"}}
"""By a file's format version: what its release did, where today's defaults differ."""
DEFAULT_FOLDS = 5
PRESETS = Path(__file__).with_name("presets")


def _split_commas(value: object) -> object:
    if isinstance(value, str | int | float):
        items = re.sub(r"^[\[(](.*)[\])]$", r"\1", str(value).strip()).split(",")
        return [item.strip() for item in items if item.strip()]
    return value


CommaSeparated = BeforeValidator(_split_commas)
Hear = Literal["cries", "recording"]
Share = Annotated[float, Field(gt=0, lt=1)]
Names = Annotated[tuple[str, ...], CommaSeparated]


def split_names(names: str | Sequence[str] | None) -> list[str]:
    return list(cast(Sequence[str], _split_commas(names or [])))


def match_name(key: str, names: Iterable[str]) -> str | None:
    """Gives the name that a key stands for, in whatever letter case and with hyphens or underscores."""
    return next((name for name in names if casefold(name) == casefold(key).replace("-", "_")), None)


def normalise_keys(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Gives the values under their proper names, and refuses a key that has none."""
    named = {}
    for key, value in values.items():
        if (name := match_name(str(key), names)) is None:
            raise unknown_name_error("setting", str(key), names)
        named[name] = str(value) if isinstance(value, Path) else value
    return named


class Settings(BaseModel):
    """Named values that refuse a misspelt key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(normalise_keys(values, cls.names()))
        except ValidationError as error:
            problem = error.errors()[0]
            subject = f"{problem['loc'][0]} = '{problem['input']}': " if problem["loc"] else ""
            raise InputError(f"{subject}{problem['msg'].removeprefix('Value error, ')}.") from error

    @classmethod
    def names(cls) -> list[str]:
        return list(cls.model_fields)

    def changed(self, values: Mapping[str, Any]) -> Self:
        return self.parse({**self.model_dump(), **values})


class Segmentation(Settings):
    """How recordings become clips. With nothing chosen: by the corpus's own segments, if it has any."""

    segment: Literal["cries", "given", "none"] | None = None
    window: float | None = Field(None, ge=0.1, le=3600)
    hop: float | None = Field(None, ge=0.01)
    tier: str | None = None
    detector: str | None = None

    @model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if self.hop and not self.window:
            raise ValueError("--hop needs --window")
        if self.window and self.segment == "cries":
            raise ValueError("--window and --segment cries are two ways to cut. Choose one")
        return self

    @property
    def chosen(self) -> bool:
        return bool(self.segment or self.window)

    @property
    def segmentation(self) -> "Segmentation":
        return Segmentation(
            segment=self.segment, window=self.window, hop=self.hop, tier=self.tier, detector=self.detector
        )


FINAL_MODEL_OPTIONS = (
    *("positive", "sensitivity", "specificity", "prevalence"),
    *("permutations", "stress", "stress_noise"),
)
"""The options that a sweep, an ensemble and `cry auto` apply to their final model alone."""


class Config(Segmentation):
    format_version: int = FORMAT_VERSION
    model: Any = "tabnet"
    """A name, or an estimator."""
    data: Any = "demo"
    """A name, a path or a DataFrame."""
    features: Any = None
    """Names, or functions."""
    hear: Hear | None = None
    level: Literal["normalise", "keep"] | None = None
    augment: str | None = None
    copies: int | None = Field(None, ge=1)
    noise: str | None = None
    stress: bool | None = None
    stress_noise: str | None = None
    label: str = "label"
    task: Literal["classification", "regression"] | None = None
    label_pattern: str | None = None
    classes: Names = ()
    subject_pattern: str | None = None
    confounds: Names = ()
    log_columns: Names = ()
    distinct_subjects: bool | None = None
    use_columns: Names = ()
    ignore_columns: Names = ()
    split: Literal["subject", "clip"] = "subject"
    group: str | None = None
    folds: Annotated[int, Field(ge=1)] | Literal["loo"] = DEFAULT_FOLDS
    test_size: float | None = Field(None, gt=0, lt=1)
    positive: str | None = None
    sensitivity: Share | None = None
    specificity: Share | None = None
    prevalence: Share | None = None
    permutations: int | None = Field(None, ge=1, le=100_000)
    from_model: str | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    settings: dict[str, Any] = {}
    search_space: dict[str, Any] = {}
    grid: dict[str, list[Any]] | list[dict[str, Any]] = []

    # These change no result, so a run's config.yaml leaves them out.
    preset: str | None = Field(None, exclude=True)
    fixed_settings: tuple[str, ...] = Field((), exclude=True)
    jobs: int | None = Field(None, exclude=True)
    cluster: str | None = Field(None, exclude=True)
    device: str = Field("auto", exclude=True)
    experiment: str | None = Field(None, exclude=True)

    @field_validator("hear", "level", "folds", "task", mode="before")
    @classmethod
    def _any_spelling(cls, word: object) -> object:
        return casefold(word).replace("z", "s") if isinstance(word, str) else word

    @field_validator("augment", mode="before")
    @classmethod
    def _as_one_text(cls, kinds: Any) -> object:
        return kinds if kinds is None else ",".join(casefold(str(kind)) for kind in split_names(kinds)) or "none"

    @field_validator("subject_pattern", "label_pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groups:
                raise ValueError(r"put the part to take in parentheses, as in '^(baby\d+)'")
        except re.error as error:
            raise ValueError(f"not a regular expression ({error})") from error
        return pattern

    @model_validator(mode="after")
    def _has_one_threshold(self) -> Self:
        if self.sensitivity and self.specificity:
            raise ValueError("--sensitivity and --specificity each set the threshold. Choose one")
        if (self.sensitivity or self.specificity) and not self.positive:
            raise ValueError("A threshold needs --positive, the class that is screened for")
        return self

    @property
    def sets_augmentation(self) -> bool:
        return bool(self.augment or self.copies or self.noise)

    def without_augmentation(self) -> Self:
        return self.model_copy(update={"augment": "none", "copies": None, "noise": None})

    def options(self) -> dict[str, Any]:
        """Gives those that are set, and that describe a single run."""
        values = self.model_dump(mode="json", exclude={"format_version", "settings", "search_space", "grid"})
        return {name: value for name, value in values.items() if value not in (None, [])}

    def with_runtime_of(self, other: "Config") -> Self:
        """Gives a run's config with what no run can log: the other's workers, device, experiment and any DataFrame."""
        names = ["jobs", "cluster", "device", "experiment"] + ["data"] * (not isinstance(other.data, str))
        return self.model_copy(update={name: getattr(other, name) for name in names})

    def to_yaml(self) -> str:
        values = {"format_version": FORMAT_VERSION, **self.options(), "settings": self.settings}
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def resolve_config(
    model: Any = None,
    *,
    config: str | Path | None = None,
    select: str | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Any,
) -> Config:
    from_file = _read(Path(config)) if config else {}
    if isinstance(model, str) and from_file.get("model", model) != model and ":" not in model:
        raise InputError(f"{config} is for {from_file['model']}, not {model}. Train that model, or edit the file.")
    settings = {**(settings or {}), **({"select": select} if select else {})}
    for flag in ("stress", "distinct_subjects"):  # one that isn't given is left to the file
        options[flag] = options.get(flag) or None
    given = _without_blanks(options | {"model": model, "settings": settings, "fixed_settings": tuple(settings)})
    asked = {"model": Config().model} | from_file | given
    preset = _read(_preset_file(str(asked["model"]), asked["preset"])) if "preset" in asked else {}

    merged: dict[str, Any] = {}
    for layer in (preset, from_file, given):
        if "search_space" in layer:
            merged.pop("grid", None)
        if casefold(str(layer.get("augment", ""))) == "none":
            merged |= {"copies": None, "noise": None}
        own = {str(key).replace("-", "_"): value for key, value in layer.get("settings", {}).items()}
        earlier = {key: value for key, value in merged.get("settings", {}).items() if not match_name(key, own)}
        merged |= {**layer, "settings": earlier | own}
    return Config.parse(merged)


def _preset_file(model: str, preset: str) -> Path:
    files = {
        path.stem: path
        for path in (
            *(PRESETS / "any").glob("*.yaml"),
            *PRESETS.glob(f"{model}/*.yaml" if model.isidentifier() else "any/*.yaml"),
        )
    }
    if preset not in files:
        raise unknown_name_error(f"{model} preset", preset, files)
    return files[preset]


def _read(path: Path) -> dict[str, Any]:
    try:
        # Every value stays text until its field converts it, so the class 010 doesn't become the number 8.
        values = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} should hold lines of the form `key: value`, as a run's config.yaml does.")
    try:
        if str(version := values.get("format_version")).isdecimal():
            require_format("The file", int(str(version)), FORMAT_VERSION)
        values = _without_blanks(normalise_keys(values, Config.names()))
        values = _EARLIER_DEFAULTS.get(str(version), {}) | values | {"format_version": FORMAT_VERSION}
        Config.parse(values)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return values


def _without_blanks(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None and not _is_null(value)}


def _is_null(value: object) -> bool:
    return isinstance(value, str) and value in ("", "null", "~")
