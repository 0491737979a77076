"""The options that commands share, each declared once: its type, limits, default and help.

`Config` inherits these classes, and so validates the options and reads them from config files. Each function in
`api/functions.py` names the classes that it takes. After a change here, `make reference` writes the stub for editors
again.

This module imports no pydantic, so that `cry --help` stays quick.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Union, get_args

from annotated_types import Ge, Interval

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_FOLDS = 5

Hear = Literal["cries", "recording"]
DateOrder = Literal["dmy", "mdy", "ymd"]
Share = Annotated[float, Interval(gt=0, lt=1)]
Names = tuple[str, ...]

NamesLike = str | Sequence[str]
PathLike = str | Path
DataLike = Union[str, Path, "pd.DataFrame"]
FeaturesLike = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]


@dataclass(frozen=True)
class Option:
    """How an option is shown to users. It goes in the option's `Annotated` type.

    Attributes:
        help: What the option does, in a sentence or two.
        metavar: What stands for its value in `--help`, such as `COLUMN`.
        default: The default in words, where the declared value doesn't say it.
        accepts: The type that a Python caller may pass, where that is wider than the validated one.
        everyday: Whether `--help` lists it first.
        flag: Its name on the command line, where that isn't its own name with hyphens.
        python_only: Whether the command line goes without it.
        limits: The lowest and highest value that the command line takes, for an option that `Config` doesn't check.
    """

    help: str
    metavar: str | None = None
    default: str | None = None
    accepts: Any = None
    everyday: bool = False
    flag: str | None = None
    python_only: bool = False
    limits: tuple[int | None, int | None] = (None, None)


class CorpusOptions:
    """The corpus."""

    data: Annotated[
        Any,
        Option(
            "A folder, a manifest, a feature table, `pain`, `donateacry` or `demo`.",
            "PATH",
            accepts=DataLike,
            everyday=True,
        ),
    ] = "demo"
    manifest: Annotated[
        str | None,
        Option(
            "A run's `manifest.csv`. Its clips, labels and subjects are used, and found in `--data` under any names.",
            "FILE",
            accepts=PathLike,
        ),
    ] = None
    label: Annotated[str, Option("The column to predict.", "COLUMN", everyday=True)] = "label"
    task: Annotated[
        Literal["classification", "regression"] | None,
        Option("`classification` or `regression`.", "KIND", default="regression if the labels are many numbers"),
    ] = None
    label_pattern: Annotated[
        str | None,
        Option("Takes labels from file names, by its first group. With a `/`, it is matched to the path.", "REGEX"),
    ] = None
    classes: Annotated[Names, Option("The classes to keep.", "A,B", default="all", accepts=NamesLike)] = ()
    subject: Annotated[
        str | None, Option("The column with the subjects' ids.", "COLUMN", default="`subject`, `infant` or the like")
    ] = None
    subject_pattern: Annotated[
        str | None,
        Option(
            "Takes subjects from file names, by its first group. With a `/`, it is matched to the path.",
            "REGEX",
            everyday=True,
        ),
    ] = None
    confounds: Annotated[
        Names,
        Option("More columns that describe the recording, and must not give the label away.", "A,B", accepts=NamesLike),
    ] = ()
    log_columns: Annotated[
        Names,
        Option(
            "Columns to log with the predictions, although they may identify someone.",
            "A,B",
            accepts=NamesLike,
        ),
    ] = ()
    distinct_subjects: Annotated[
        bool | None, Option("Says that each id is another infant, although it has only one recording.")
    ] = None


class TableOptions:
    """Feature tables."""

    use_columns: Annotated[
        Names, Option("Columns to use as features, although they would be left out.", "A,B*", accepts=NamesLike)
    ] = ()
    ignore_columns: Annotated[Names, Option("Columns to leave out of the features.", "A,B*", accepts=NamesLike)] = ()


class SegmentationOptions:
    """Cutting recordings."""

    segment: Annotated[
        Literal["cries", "given", "none"] | None,
        Option(
            "`cries` finds them. `given` uses the corpus's own segments. `none` takes whole files.",
            "HOW",
            default="the corpus's own segments, if any",
        ),
    ] = None
    window: Annotated[
        float | None, Interval(ge=0.1, le=3600), Option("Cuts recordings into windows of this length.", "SECONDS")
    ] = None
    hop: Annotated[
        float | None, Ge(0.01), Option("From one window's start to the next.", "SECONDS", default="a window's length")
    ] = None
    tier: Annotated[
        str | None,
        Option("The tier or the speaker that marks the cries, in a label file.", "NAME", default="the infant's"),
    ] = None
    detector: Annotated[
        str | None,
        Option(
            "A cry detector that `cry segment --fit` made, by its run's id or its file. `0.3.0` is that release's.",
            "RUN",
            default="the built-in one",
            accepts=PathLike,
        ),
    ] = None


class FeatureOptions:
    """Features."""

    features: Annotated[
        Any,
        Option(
            "`compare13`, `compare16`, `egemaps`, `prosody`, `mfcc`, `logmel`, your own `file.py:function`, or an "
            "encoder: `whisper`, `wav2vec2`, `hubert` or `wavlm`, with `:NAME_OR_FOLDER` for other weights.",
            "A,B",
            default="the model's own",
            accepts=FeaturesLike,
            everyday=True,
        ),
    ] = None
    hear: Annotated[
        Hear | None,
        Option(
            "`cries` cuts the quiet short. `recording` keeps it.",
            "WHAT",
            default="`cries`, for a corpus of cries",
        ),
    ] = None
    level: Annotated[
        Literal["normalise", "keep"] | None,
        Option(
            "`normalise` brings clips to one level. `keep` leaves their volume.",
            "HOW",
            default="`normalise`",
        ),
    ] = None


class AugmentationOptions:
    """Augmentation."""

    augment: Annotated[
        str | None,
        Option(
            "The altered copies to train on: `all`, `none`, or some of `noise`, `voices`, `reverberation`, "
            "`microphone`, `bandwidth` and `codec`.",
            "A,B",
            default="`all` for audio; `none` for a model of frames",
            accepts=NamesLike,
            everyday=True,
        ),
    ] = None
    copies: Annotated[int | None, Ge(1), Option("How many altered copies each clip gets.", "N", default="2")] = None
    noise: Annotated[
        str | None,
        Option("Your own recordings of noise or voices, for the altered copies.", "FOLDER", accepts=PathLike),
    ] = None


class SplitOptions:
    """Folds and the test part."""

    split: Annotated[
        Literal["subject", "clip"],
        Option("`subject`; or `clip`, which lets one infant be on both sides.", "BY"),
    ] = "subject"
    group: Annotated[
        str | None, Option("Holds out whole values of this column, such as sites, devices or families.", "COLUMN")
    ] = None
    folds: Annotated[
        Annotated[int, Ge(1)] | Literal["loo"],
        Option(
            "The number of folds. `loo` leaves one subject out. 1 scores only the first of five.", "K", everyday=True
        ),
    ] = DEFAULT_FOLDS
    test_size: Annotated[
        Share | None, Option("The share of subjects to hold out as a test part.", "SHARE", everyday=True)
    ] = None


class ScreeningOptions:
    """Screening for one class."""

    positive: Annotated[str | None, Option("The class that is screened for.", "CLASS")] = None
    sensitivity: Annotated[
        Share | None, Option("Sets the threshold so that this share of the positive class is found.", "SHARE")
    ] = None
    specificity: Annotated[
        Share | None, Option("Sets the threshold so that this share of the others is cleared.", "SHARE")
    ] = None
    prevalence: Annotated[Share | None, Option("The share of the positive class in your population.", "SHARE")] = None


class RobustnessOptions:
    """Further tests of a model."""

    covariates: Annotated[
        Names,
        Option(
            "Clinical columns, such as age and sex. The run then says whether the sound adds anything to them.",
            "A,B",
            accepts=NamesLike,
        ),
    ] = ()
    permutations: Annotated[
        int | None, Interval(ge=1, le=100_000), Option("Refits so many times on permuted labels, for a p-value.", "N")
    ] = None
    stress: Annotated[
        bool | None,
        Option(
            "Also scores the held-out clips in noise, in a room, at 8 kHz and over a phone.",
        ),
    ] = None
    stress_noise: Annotated[
        str | None,
        Option("Your own recordings, for one more condition. It implies `--stress`.", "FOLDER", accepts=PathLike),
    ] = None


class ModelOptions:
    """The model."""

    settings: Annotated[
        dict[str, Any],
        Option(
            "A model's setting, such as `epochs=50`. On the command line, `--epochs 50` does the same.",
            "KEY=VALUE",
            accepts=Mapping[str, Any],
            everyday=True,
            flag="--set",
        ),
    ] = {}  # noqa: RUF012 (pydantic copies it)
    preset: Annotated[str | None, Option("A published recipe for the model.", "NAME")] = None
    from_model: Annotated[
        str | None, Option("A stored network to train further, by its URI or its run's id.", "URI")
    ] = None
    seed: Annotated[
        int,
        Interval(ge=0, lt=2**32),
        Option("Seeds the model. The folds and the altered copies don't depend on it.", "N"),
    ] = 0


class RecipeOptions:
    """The model.

    `Config` doesn't inherit these, as `resolve_config` turns them into other options and settings.
    """

    select: Annotated[
        str | None,
        Option(
            "Feature selection inside each fold: `anova`, `correlation`, `infogain`, `cfs`, `ps`, `ps_mcgp` or `none`.",
            "METHOD",
            default="the model's own",
        ),
    ] = None
    config: Annotated[
        str | None,
        Option(
            "A YAML file of options and settings, or a run's id for its `config.yaml`. It overrides a preset, and "
            "other options override it.",
            "FILE",
            accepts=PathLike,
        ),
    ] = None


class SearchOptions:
    """What a sweep tries."""

    search_space: Annotated[
        dict[str, Any],
        Option("The range or the choices of each setting to tune.", accepts=Mapping[str, Any], python_only=True),
    ] = {}  # noqa: RUF012
    grid: Annotated[
        dict[str, list[Any]] | list[dict[str, Any]],
        Option(
            "Each setting's values, to try in every combination; or a list of the points to try.",
            accepts=Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]],
            python_only=True,
        ),
    ] = []  # noqa: RUF012


class RuntimeOptions:
    """Running.

    These change no result, so a run's config.yaml leaves them out.
    """

    jobs: Annotated[
        int | None,
        Option("Processes to use. A run's result doesn't depend on this.", "N", default="all cores"),
    ] = None
    cluster: Annotated[
        str | None,
        Option(
            "A Dask scheduler whose workers do the work, such as `tcp://HOST:8786`.",
            "ADDRESS",
        ),
    ] = None
    device: Annotated[
        str,
        Option(
            "For the networks: `cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes a GPU if there is one.",
            "NAME",
        ),
    ] = "auto"
    experiment: Annotated[str | None, Option("The MLflow experiment.", "NAME", default="MLflow's own")] = None


GROUPS = (
    CorpusOptions,
    TableOptions,
    SegmentationOptions,
    FeatureOptions,
    AugmentationOptions,
    SplitOptions,
    ScreeningOptions,
    RobustnessOptions,
    ModelOptions,
    RecipeOptions,
    SearchOptions,
    RuntimeOptions,
)
"""In the order of `--help`. A group's heading there is the first line of its docstring."""


def option_names(*groups: type) -> list[str]:
    """Return the names of the options in some groups."""
    return [name for group in groups for name in group.__annotations__]


def option_names_of_type(declared_type: object) -> list[str]:
    """Return the names of all options that are declared with a type, such as `Names`."""
    names = []
    for group in GROUPS:
        names += [name for name, hint in group.__annotations__.items() if get_args(hint)[0] == declared_type]
    return names
