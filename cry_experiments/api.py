"""The public functions. The command line is made from their signatures, and docs/commands.md describes the options.

Each imports its workflow when it is called, which keeps `cry --help` quick.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, Union

from feature_store.errors import InputError, unknown_name_error

if TYPE_CHECKING:
    import pandas as pd
    from sklearn.base import BaseEstimator

    from cry_experiments.config import Config
    from cry_experiments.training.estimator import Classifier, Dataset
    from cry_experiments.workflows.audit import Audit
    from cry_experiments.workflows.auto import Auto
    from cry_experiments.workflows.compare import Comparison
    from cry_experiments.workflows.curve import LearningCurve
    from cry_experiments.workflows.evaluate import Evaluation
    from cry_experiments.workflows.export import ExportedModel
    from cry_experiments.workflows.extract import Extraction
    from cry_experiments.workflows.pairwise import PairwiseScores
    from cry_experiments.workflows.predict import Predictions
    from cry_experiments.workflows.register import Registration
    from cry_experiments.workflows.report import RunReport
    from cry_experiments.workflows.reproduce import Reproduction
    from cry_experiments.workflows.segment import FoundCries
    from cry_experiments.workflows.select import SelectorScores
    from cry_experiments.workflows.store import Compaction, Export, StoreContents, Verification
    from cry_experiments.workflows.sweep import Sweep
    from cry_experiments.workflows.train import Training

Model = Union[str, "BaseEstimator", None]
Data = Union[str, Path, "pd.DataFrame", None]
Features = str | Callable[..., Any] | Sequence[str | Callable[..., Any]] | None
Hear = Literal["cries", "recording"] | None
Level = Literal["normalise", "keep"] | None
Segment = Literal["cries", "given", "none"] | None
Split = Literal["subject", "clip"] | None
Names = str | Sequence[str] | None
Settings = Mapping[str, Any] | None
Paths = str | Path | Iterable[str | Path]

COMMANDS: list[Callable[..., Any]] = []
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _checked(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Answers a misspelt option as the command line does."""
    options = inspect.signature(function).parameters

    @wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if strange := [name for name in kwargs if name not in options]:
            hint = " A model's own go in settings={...}." if "settings" in options else ""
            raise InputError(f"{unknown_name_error('option', strange[0], options)}{hint}")
        return function(*args, **kwargs)

    return call


def _command(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    COMMANDS.append(checked := _checked(function))
    return checked


def _workflow(name: str) -> Any:
    return import_module(f"cry_experiments.workflows.{name}")


def _config(arguments: dict[str, Any]) -> "Config":
    from cry_experiments.config import Config, resolve_config

    return resolve_config(
        **{name: arguments[name] for name in arguments.keys() & {"config", "select", *Config.names()}}
    )


def _run_ids(words: Iterable[str]) -> list[str]:
    return " ".join(words).replace(",", " ").split()


def _paths(arguments: Iterable[Any]) -> list[Any]:
    """Gives one list of the paths, however they were grouped. A DataFrame stays as it is."""
    listed = [
        each for own in arguments for each in ([own] if isinstance(own, str | Path) or hasattr(own, "columns") else own)
    ]
    return [Path(own).expanduser() if isinstance(own, str | Path) else own for own in listed]


@_command
def train(
    model: Model = None,
    *,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    log_columns: Names = None,
    distinct_subjects: bool = False,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    augment: Names = None,
    copies: int | None = None,
    noise: str | Path | None = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    split: Split = None,
    group: str | None = None,
    folds: int | Literal["loo"] | None = None,
    test_size: float | None = None,
    positive: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    prevalence: float | None = None,
    permutations: int | None = None,
    stress: bool = False,
    stress_noise: str | Path | None = None,
    select: str | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Settings = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    experiment: str | None = None,
    from_model: str | None = None,
) -> "Training":
    """Score a model on unseen subjects, and store it.

    The stored model is fitted on all development data. Both are logged as one run.
    """
    return _workflow("train").train(_config(locals()))


@_command
def sweep(
    model: Model = None,
    *,
    trials: int | None = None,
    study: str | None = None,
    timeout: float | None = None,
    search_space: Settings = None,
    grid: Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]] | None = None,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    log_columns: Names = None,
    distinct_subjects: bool = False,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    augment: Names = None,
    copies: int | None = None,
    noise: str | Path | None = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    split: Split = None,
    group: str | None = None,
    folds: int | Literal["loo"] | None = None,
    test_size: float | None = None,
    positive: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    prevalence: float | None = None,
    permutations: int | None = None,
    stress: bool = False,
    stress_noise: str | Path | None = None,
    select: str | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Settings = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    experiment: str | None = None,
) -> "Sweep":
    """Tune a model with Optuna, and refit the winner. The same command resumes a study.

    `settings` are held fixed. Those of a preset or a config file are where the search starts.
    """
    return _workflow("sweep").sweep(_config(locals()), trials, study, timeout)


@_command
def baselines(
    *,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    log_columns: Names = None,
    distinct_subjects: bool = False,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    augment: Names = None,
    copies: int | None = None,
    noise: str | Path | None = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    split: Split = None,
    group: str | None = None,
    folds: int | Literal["loo"] | None = None,
    test_size: float | None = None,
    positive: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    prevalence: float | None = None,
    permutations: int | None = None,
    stress: bool = False,
    stress_noise: str | Path | None = None,
    select: str | None = None,
    settings: Settings = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    experiment: str | None = None,
) -> "Comparison":
    """Train tabnet, mlp and linear_svc, and compare them.

    A setting goes to those of the models that have it.
    """
    return _workflow("baselines").baselines(_config(locals()))


@_command
def auto(
    *,
    minutes: float = 20,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    log_columns: Names = None,
    distinct_subjects: bool = False,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    augment: Names = None,
    copies: int | None = None,
    noise: str | Path | None = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    split: Split = None,
    group: str | None = None,
    folds: int | Literal["loo"] | None = None,
    test_size: float | None = None,
    positive: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    prevalence: float | None = None,
    stress_noise: str | Path | None = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    experiment: str | None = None,
) -> "Auto":
    """Find the best model in so many minutes. The same command resumes the search.

    It audits, tries features and models, tunes the promising ones, joins the best, and stress-tests the winner.
    """
    return _workflow("auto").auto(_config(locals()), minutes)


@_command
def ensemble(
    *runs: str,
    positive: str | None = None,
    sensitivity: float | None = None,
    specificity: float | None = None,
    prevalence: float | None = None,
    stress: bool = False,
    stress_noise: str | Path | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    experiment: str | None = None,
) -> "Training":
    """Join runs into one model, which answers with their mean.

    They must have the same corpus and folds.
    """
    return _workflow("ensemble").ensemble(_run_ids(runs), _config(locals()))


@_command
def compare(*runs: str, experiment: str | None = None) -> "Comparison":
    """Rank the runs that share a corpus and folds.

    Without ids, those are the experiment's runs that can be compared with its latest one.
    """
    return _workflow("compare").compare(_run_ids(runs), experiment)


@_command
def register(
    run_id: str | None = None, *, name: str | None = None, force: bool = False, experiment: str | None = None
) -> "Registration":
    """Put a run's model into the registry.

    It becomes the champion if it has earned that.
    """
    return _workflow("register").register(run_id or None, name, force, experiment)


@_command
def predict(
    model_uri: str | Path,
    *paths: Union[Paths, "pd.DataFrame"],
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    any_sound: bool = False,
    cries: bool = False,
    out: str | Path | None = None,
    positive: str | None = None,
    prevalence: float | None = None,
    by_subject: bool = False,
    subject_pattern: str | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
) -> "Predictions":
    """Give each recording a label and probabilities.

    Recordings are cut as the model's were, unless `segment`, or `window` and `hop`, say otherwise.
    """
    options = {"any_sound": any_sound, "cries": cries, "out": out, "by_subject": by_subject}
    return _workflow("predict").predict(str(model_uri), _paths(paths), _config(locals()), **options)


@_command
def app(
    source: str | Path = "models:/cry-classifier@champion",
    *,
    data: Data = None,
    host: str | None = None,
    port: int | None = None,
    follow: bool = False,
) -> int:
    """Serve a page to drop a cry into.

    For a run, the page also plays its errors. `data` is for a run whose corpus has moved.
    """
    return _workflow("app").app(str(source), data, host, port, follow)


@_command
def export(model_uri: str | Path, folder: str | Path) -> "ExportedModel":
    """Write a model into a folder to hand over.

    The folder has the model, its card, and the program that opens them.
    """
    return _workflow("export").export(str(model_uri), folder)


@_command
def evaluate(
    model_uri: str,
    *,
    distinct_subjects: bool = False,
    one_recording_each: bool = False,
    data: Data = None,
    label: str | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    log_columns: Names = None,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    positive: str | None = None,
    prevalence: float | None = None,
    any_sound: bool = False,
    stress: bool = False,
    stress_noise: str | Path | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    experiment: str | None = None,
) -> "Evaluation":
    """Score a stored model on another corpus.

    Whatever it was trained on is left out.
    """
    if data is None:
        raise InputError("Say which corpus to score the model on, with --data.")
    return _workflow("evaluate").evaluate(model_uri, _config(locals()), one_recording_each, any_sound)


@_command
def audit(
    *,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    log_columns: Names = None,
    distinct_subjects: bool = False,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    jobs: int | None = None,
    cluster: str | None = None,
    experiment: str | None = None,
) -> "Audit":
    """Say whether a corpus can support a claim."""
    return _workflow("audit").audit(_config(locals()))


@_command
def extract(
    *,
    data: Data = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
) -> "Extraction":
    """Fill the feature store with a corpus's features.

    Altered copies are left to the first training run.
    """
    return _workflow("extract").extract(_config(locals()))


@_command
def segment(
    *paths: Paths,
    out: str | Path | None = None,
    pictures: bool = True,
    fit: bool = False,
    detector: str | Path | None = None,
    tier: str | None = None,
    subject_pattern: str | None = None,
    folds: int | None = None,
    seed: int | None = None,
    experiment: str | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
) -> "FoundCries":
    """Find the cries in long recordings.

    They are written as a manifest, Audacity labels and spectrograms.
    """
    return _workflow("segment").segment(_paths(paths), _config(locals()), out, pictures, fit)


@_command
def pairwise(
    model: Model = "linear_svc",
    *,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    log_columns: Names = None,
    distinct_subjects: bool = False,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    augment: Names = None,
    copies: int | None = None,
    noise: str | Path | None = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    split: Split = None,
    group: str | None = None,
    folds: int | Literal["loo"] | None = None,
    test_size: float | None = None,
    select: str | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Settings = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    experiment: str | None = None,
) -> "PairwiseScores":
    """Score a model on every pair of classes.

    It also scores the first two classes, the first three, and so on.
    """
    return _workflow("pairwise").pairwise(_config(locals()))


@_command
def curve(
    model: Model = "linear_svc",
    *,
    width: float | None = None,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    log_columns: Names = None,
    distinct_subjects: bool = False,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    augment: Names = None,
    copies: int | None = None,
    noise: str | Path | None = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    split: Split = None,
    group: str | None = None,
    folds: int | Literal["loo"] | None = None,
    test_size: float | None = None,
    select: str | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    settings: Settings = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    experiment: str | None = None,
) -> "LearningCurve":
    """Score a model against the number of training subjects.

    It also says how many subjects a narrower interval would need.
    """
    return _workflow("curve").curve(_config(locals()), width)


@_command
def report(
    run_id: str,
    *,
    by: Names = None,
    out: str | Path | None = None,
    positive: str | None = None,
    prevalence: float | None = None,
    force: bool = False,
) -> "RunReport":
    """Give a run's scores by subject and by subgroup.

    With `out`, it writes a paper's figures, tables and methods.
    """
    return _workflow("report").report(run_id, _config(locals()), by, out, force)


@_command
def select(
    *,
    models: Names = None,
    selectors: Names = None,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    log_columns: Names = None,
    distinct_subjects: bool = False,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    augment: Names = None,
    copies: int | None = None,
    noise: str | Path | None = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    split: Split = None,
    group: str | None = None,
    folds: int | Literal["loo"] | None = None,
    test_size: float | None = None,
    preset: str | None = None,
    settings: Settings = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    experiment: str | None = None,
) -> "SelectorScores":
    """Compare feature selectors.

    Each classifier is scored on all features, and on those of each selector.
    A setting goes to those of the models that have it. Unless `keep` is one, the selectors that rank keep a tenth.
    """
    return _workflow("select").select(_config(locals()), models, selectors)


@_command
def reproduce(
    *,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    log_columns: Names = None,
    distinct_subjects: bool = False,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    augment: Names = None,
    copies: int | None = None,
    noise: str | Path | None = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    split: Split = None,
    group: str | None = None,
    folds: int | Literal["loo"] | None = None,
    test_size: float | None = None,
    settings: Settings = None,
    seed: int | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str | None = None,
    experiment: str | None = None,
) -> "Reproduction":
    """Run the cry study of Deleanu (2020) on a corpus.

    A setting goes to every recipe whose model has it, and is held fixed in the grids.
    """
    return _workflow("reproduce").reproduce(_config(locals()))


@_command
def ui(port: int | None = None) -> int:
    """Start the MLflow UI on the local store."""
    return _workflow("ui").ui(port)


@_command
def store_list() -> "StoreContents":
    """Show what is stored."""
    return _workflow("store").store_list()


@_command
def store_verify() -> "Verification":
    """Name the stored parts that are damaged."""
    return _workflow("store").store_verify()


@_command
def store_compact() -> "Compaction":
    """Merge small parts, and remove damaged ones.

    Repeated rows, and what killed runs left behind, are removed too.
    """
    return _workflow("store").store_compact()


@_command
def store_export(
    path: str | Path,
    *,
    force: bool = False,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    jobs: int | None = None,
    cluster: str | None = None,
) -> "Export":
    """Write a corpus's features as one wide table."""
    return _workflow("store").store_export(path, _config(locals()), force)


@_checked
def load(
    *,
    frames: bool = False,
    data: Data = None,
    label: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    label_pattern: str | None = None,
    subject_pattern: str | None = None,
    classes: Names = None,
    confounds: Names = None,
    distinct_subjects: bool = False,
    segment: Segment = None,
    window: float | None = None,
    hop: float | None = None,
    tier: str | None = None,
    detector: str | Path | None = None,
    features: Features = None,
    hear: Hear = None,
    level: Level = None,
    use_columns: Names = None,
    ignore_columns: Names = None,
    split: Split = None,
    group: str | None = None,
    folds: int | Literal["loo"] | None = None,
    test_size: float | None = None,
    jobs: int | None = None,
    cluster: str | None = None,
) -> "Dataset":
    """Give a corpus's features, labels and subjects, and a scikit-learn splitter with the folds of its runs.

    With `frames`, each clip has its frames, as `cnn` and the models of MFCCs take them.
    """
    return _workflow("load").load(_config(locals()), frames)


def estimator(model: Model = "tabnet", *, random_state: int = 0, device: str = "auto", **settings: Any) -> "Classifier":
    """Give a model, with its preprocessing and class weights, as a scikit-learn estimator."""
    from cry_experiments.models import load_model
    from cry_experiments.training.estimator import Classifier

    load_model(model, settings)  # so that a misspelt setting is met here, and not in each fold
    return Classifier(model, random_state, device).set_params(**settings)
