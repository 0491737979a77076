"""The public functions. Each is also a command, if it has a heading in `cry --help`.

`@public` says which options of `options.py` a function's `**options` stand for. Each function imports its workflow
when it is called, which keeps `cry --help` quick.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Union

from cry_experiments.api.signatures import public
from cry_experiments.options import (
    AugmentationOptions,
    CorpusOptions,
    DataLike,
    DateOrder,
    FeatureOptions,
    ModelOptions,
    NamesLike,
    Option,
    PathLike,
    RecipeOptions,
    RobustnessOptions,
    RuntimeOptions,
    ScreeningOptions,
    SearchOptions,
    SegmentationOptions,
    SplitOptions,
    TableOptions,
)
from feature_store.errors import InputError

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
    from cry_experiments.workflows.forget import Forgetting
    from cry_experiments.workflows.pairwise import PairwiseScores
    from cry_experiments.workflows.predict import Predictions
    from cry_experiments.workflows.register import Registration
    from cry_experiments.workflows.report import RunReport
    from cry_experiments.workflows.reproduce import Reproduction
    from cry_experiments.workflows.segment import FoundCries
    from cry_experiments.workflows.select import SelectorScores
    from cry_experiments.workflows.store import Compaction, Export, Extraction, StoreContents, Verification
    from cry_experiments.workflows.stored_models import ExportedModel
    from cry_experiments.workflows.sweep import Sweep
    from cry_experiments.workflows.train import Training

# The headings of `cry --help`
PREPARE = "Prepare a corpus"
FIND = "Find a model"
INSPECT = "Look at the results"
USE = "Use a model"
RERUN = "Rerun a published method"
HEADINGS = (PREPARE, FIND, INSPECT, USE, RERUN)

# Options that commands take together
_CORPUS = (CorpusOptions, TableOptions, SegmentationOptions, FeatureOptions, "jobs", "cluster")
_CROSS_VALIDATION = (*_CORPUS, AugmentationOptions, SplitOptions, RuntimeOptions, "seed")
_FINAL_MODEL = (ScreeningOptions, RobustnessOptions)
_ONE_MODEL = (RecipeOptions, "settings", "preset")

Model = Annotated[
    Union[str, "BaseEstimator", None],
    Option(
        "`tabnet`, `mlp`, `cnn`, `patternnet`, `linear_svc`, `logistic`, `rbf_svc`, `kernel_ridge`, `random_forest`, "
        "`boosting`, `knn`, `naive_bayes`, `tree`, `random_subspace`, `majority`, `gmm_ubm`, `ivector` or "
        "`fisher_vector`; or your own estimator, as `file.py:name`."
    ),
]
ModelUri = Annotated[
    PathLike, Option("Such as `models:/cry-classifier@champion`, a run's id, or a folder that `export` wrote.")
]
Paths = PathLike | Iterable[PathLike]
Out = Annotated[PathLike | None, Option("A new folder for the files that are written.", "FOLDER")]
Meanings = Annotated[
    Mapping[str, str] | Sequence[str] | None,
    Option(
        "Your line on what a class meant, which the page shows. Repeat it for each class.",
        "CLASS=TEXT",
        flag="--meaning",
    ),
]
AnySound = Annotated[bool, Option("Gives a class even where no cry is found.")]
Overwrite = Annotated[bool, Option("Replaces files that exist.")]


@public(*_CORPUS, "experiment", heading=PREPARE, example="--data my-corpus --subject-pattern '^([^_]+)_'")
def audit(**options: Any) -> "Audit":
    """Say whether a corpus can support a claim.

    Returns:
        The counts of clips, subjects and duplicates, and the `metrics` of each shortcut to the label.
    """
    from cry_experiments.workflows.audit import audit

    return audit(_make_config(**options))


@public(
    "detector",
    "tier",
    "subject",
    "subject_pattern",
    "folds",
    "seed",
    "experiment",
    "jobs",
    "cluster",
    heading=PREPARE,
    example="night1.wav night2.wav --out found",
)
def segment(
    *paths: Annotated[Paths, Option("Audio files, folders or manifests.")],
    out: Out = None,
    pictures: Annotated[
        bool, Option("Turns the pictures off. In Python, pass `pictures=False`.", flag="--no-pictures")
    ] = True,
    measures: Annotated[
        bool, Option("Leaves F0 and voice quality out. In Python, pass `measures=False`.", flag="--no-measures")
    ] = True,
    date_order: Annotated[
        DateOrder | None, Option("`dmy`, `mdy` or `ymd`: how to read a date such as 03-02-2026.", "ORDER")
    ] = None,
    timezone: Annotated[
        str | None, Option("The homes' time zone, such as `Europe/Paris`.", "ZONE", default="times as they are written")
    ] = None,
    fit: Annotated[bool, Option("Fits the detector further to the recordings' marks, and logs it as a run.")] = False,
    **options: Any,
) -> "FoundCries":
    """Find the cries in long recordings, and write a diary of them.

    They are written as a manifest, Audacity labels, spectrograms, and tables of days, episodes and single cries.

    Returns:
        The tables `cries`, `episodes` and `by_day`, and the `folder` that was written.
    """
    from cry_experiments.data.start_times import Clock
    from cry_experiments.workflows.segment import segment

    clock = Clock.of(date_order, timezone)
    return segment(_flatten_paths(paths), _make_config(**options), out, pictures, fit, measures, clock)


@public(
    "data",
    FeatureOptions,
    SegmentationOptions,
    "jobs",
    "cluster",
    heading=PREPARE,
    example="--data my-corpus --features egemaps",
)
def extract(**options: Any) -> "Extraction":
    """Fill the feature store with a corpus's features.

    Altered copies are left to the first training run.

    Returns:
        How many clips were `extracted`, `cached` and `skipped`, and the `reasons` for skipping.
    """
    from cry_experiments.workflows.store import extract

    return extract(_make_config(**options))


@public(heading=PREPARE, example="--json")
def store_list() -> "StoreContents":
    """Show what is stored.

    Returns:
        The store's `root` folder, and its feature `sets`.
    """
    from cry_experiments.workflows.store import store_list

    return store_list()


@public(heading=PREPARE)
def store_verify() -> "Verification":
    """Name the stored parts that are damaged.

    Returns:
        The number of `parts`, and the paths of the `damaged` ones.
    """
    from cry_experiments.workflows.store import store_verify

    return store_verify()


@public(heading=PREPARE, example="--unused-days 90")
def store_compact(
    *,
    unused_days: Annotated[
        float | None, Option("Also removes the features that nothing has used for so long.", "N", limits=(0, None))
    ] = None,
) -> "Compaction":
    """Merge small parts, and remove damaged ones.

    Repeated rows, and what killed runs left behind, are removed too.

    Returns:
        The numbers of parts before and after, and of what was removed.
    """
    from cry_experiments.workflows.store import store_compact

    return store_compact(unused_days)


@public(
    *_CORPUS,
    without=["log_columns", "distinct_subjects"],
    heading=PREPARE,
    example="egemaps.csv --data my-corpus --features egemaps",
)
def store_export(
    path: Annotated[PathLike, Option("A .parquet or .csv file.")], *, force: Overwrite = False, **options: Any
) -> "Export":
    """Write a corpus's features as one wide table.

    Returns:
        The table's `path`, and its numbers of `clips` and `features`.
    """
    from cry_experiments.workflows.store import store_export

    return store_export(path, _make_config(**options), force)


@public("subject_pattern", heading=PREPARE, example="baby12 --data my-corpus")
def forget(
    subject: Annotated[str, Option("The infant's id.")],
    *,
    data: Annotated[DataLike | None, Option("The corpus in which it has that id. It may be gone.", "PATH")] = None,
    subject_column: Annotated[
        str | None, Option("The column with the ids, if other commands need `--subject` for it.", "COLUMN")
    ] = None,
    yes: Annotated[bool, Option("Deletes without asking.")] = False,
    **options: Any,
) -> "Forgetting":
    """Erase what is stored of an infant whose consent was withdrawn.

    It lists the features, the rows in runs and the models that learnt from the infant. It deletes them once you
    confirm, and never touches your recordings.

    Returns:
        What was `found`, whether it is `erased`, the `runs_to_repeat`, and what is `out_of_reach`.
    """
    from cry_experiments.workflows.forget import forget

    if data is None:
        raise InputError("Say in which corpus the infant has this id, with --data.")
    return forget(str(subject), _make_config(data=data, subject=subject_column, **options), yes)


@public(
    *_CROSS_VALIDATION, ScreeningOptions, "covariates", "stress_noise", heading=FIND, example="--data pain --minutes 20"
)
def auto(*, minutes: Annotated[float, Option("The time limit.", "N")] = 20, **options: Any) -> "Auto":
    """Find the best model in so many minutes. The same command resumes the search.

    It audits, tries features and models, tunes the promising ones, joins the best, and stress-tests the winner.

    Returns:
        The winner's `best_run_id`, `verdict` and `metrics`, and a table of all that was `tried`.
    """
    from cry_experiments.workflows.auto import auto

    return auto(_make_config(**options), minutes)


@public(
    *_CROSS_VALIDATION, *_FINAL_MODEL, ModelOptions, RecipeOptions, heading=FIND, example="tabnet --data pain --stress"
)
def train(model: Model = None, **options: Any) -> "Training":
    """Score a model on unseen subjects, and store it.

    The default model is tabnet. The stored model is fitted on all development data. Both are logged as one run.

    Returns:
        The run's `run_id`, `model_uri`, `verdict`, `metrics` and `report`.

    Example:
        >>> run = cry.train("linear_svc", data="my-corpus", settings={"C": 0.01})
        >>> run.verdict, run.metrics["cv_uar"]
    """
    from cry_experiments.workflows.train import train

    return train(_make_config(model, **options))


@public(*_CROSS_VALIDATION, *_FINAL_MODEL, "select", "settings", heading=FIND, example="--data pain")
def baselines(**options: Any) -> "Comparison":
    """Train tabnet, mlp and linear_svc, and compare them.

    A setting goes to those of the models that have it.

    Returns:
        The `runs`, ranked, with their paired differences.
    """
    from cry_experiments.workflows.train import baselines

    return baselines(_make_config(**options))


@public(
    *_CROSS_VALIDATION,
    *_FINAL_MODEL,
    *_ONE_MODEL,
    SearchOptions,
    heading=FIND,
    example="tabnet --data pain --trials 30",
)
def sweep(
    model: Model = None,
    *,
    trials: Annotated[
        int | None, Option("The study's total of trials.", "N", default="30, or a whole grid", limits=(1, None))
    ] = None,
    study: Annotated[str | None, Option("The study's name, to resume it by.", "NAME", default="`MODEL-CORPUS`")] = None,
    timeout: Annotated[float | None, Option("Starts no trial after this time.", "SECONDS", limits=(0, None))] = None,
    **options: Any,
) -> "Sweep":
    """Tune a model with Optuna, and refit the winner. The same command resumes a study.

    The settings that you give are held fixed. Those of a preset or a config file are where the search starts.

    Returns:
        The winner's `best_run_id`, `best_settings`, `verdict` and `metrics`.

    Example:
        >>> cry.sweep("linear_svc", data="my-corpus", grid={"C": [0.001, 0.01, 0.1]}).best_settings
    """
    from cry_experiments.workflows.sweep import sweep

    return sweep(_make_config(model, **options), trials, study, timeout)


@public(
    *_CROSS_VALIDATION,
    "settings",
    "preset",
    heading=RERUN,
    example="--data pain --models knn,linear_svc --selectors anova,cfs",
)
def select(
    *,
    models: Annotated[
        NamesLike | None,
        Option("The classifiers to score.", "A,B", default="the four classic ones and `linear_svc`"),
    ] = None,
    selectors: Annotated[NamesLike | None, Option("The selectors to compare.", "A,B", default="all")] = None,
    **options: Any,
) -> "SelectorScores":
    """Compare feature selectors.

    Each classifier is scored on all features, and on those of each selector.
    A setting goes to those of the models that have it. Unless `keep` is one, the selectors that rank keep a tenth.

    Returns:
        The `scores` of each classifier with each selector, and what the `selectors` kept.
    """
    from cry_experiments.workflows.select import select

    return select(_make_config(**options), models, selectors)


@public(*_FINAL_MODEL, RuntimeOptions, without=["permutations"], heading=FIND, example="1a2b 3c4d 5e6f")
def ensemble(
    *runs: Annotated[str | Iterable[str], Option("Run ids, or the four characters in their names.")], **options: Any
) -> "Training":
    """Join runs into one model, which answers with their mean.

    They must have the same corpus and folds.

    Returns:
        The new run, as `train` does.
    """
    from cry_experiments.workflows.ensemble import ensemble

    return ensemble(_split_run_ids(runs), _make_config(**options))


@public(heading=INSPECT, example="--port 5050")
def ui(
    port: Annotated[
        int | None, Option("The port to serve on.", "N", default="the first free one from 5000", limits=(1, 65535))
    ] = None,
) -> int:
    """Start the MLflow UI on the local store.

    Returns:
        The server's exit status, once it is stopped.
    """
    from cry_experiments.tracking.server import ui

    return ui(port)


@public("experiment", heading=INSPECT, example="1a2b 3c4d")
def compare(
    *runs: Annotated[
        str,
        Option(
            "Run ids, or the four characters in their names.",
            default="the experiment's runs that can be compared with its latest one",
        ),
    ],
    **options: Any,
) -> "Comparison":
    """Rank runs on the same folds, or on the clips that they share.

    Returns:
        The `runs`, ranked, with their paired differences.
    """
    from cry_experiments.workflows.compare import compare

    return compare(_split_run_ids(runs), options.get("experiment"))


@public("positive", "prevalence", heading=INSPECT, example="1a2b --by sex --out paper")
def report(
    run_id: Annotated[str, Option("The run's id, or the four characters in its name.")],
    *,
    by: Annotated[
        NamesLike | None, Option("Columns of the manifest, for whose subgroups to give scores.", "A,B")
    ] = None,
    out: Out = None,
    force: Overwrite = False,
    **options: Any,
) -> "RunReport":
    """Give a run's scores by subject and by subgroup.

    With `out`, it writes a paper's figures, tables and methods.

    Returns:
        The tables of `subjects` and `subgroups`, and the `files` that were written.
    """
    from cry_experiments.workflows.report import report

    return report(run_id, _make_config(**options), by, out, force)


@public(*_CROSS_VALIDATION, *_ONE_MODEL, heading=INSPECT, example="linear_svc --data pain --width 0.1")
def curve(
    model: Model = "linear_svc",
    *,
    width: Annotated[
        float | None, Option("The width of the 95% interval that you aim for.", "W", default="0.1")
    ] = None,
    **options: Any,
) -> "LearningCurve":
    """Score a model against the number of training subjects.

    It also says how many subjects a narrower interval would need.

    Returns:
        The curve's `points`, and the `subjects_needed`.
    """
    from cry_experiments.workflows.curve import curve

    return curve(_make_config(model, **options), width)


@public(*_CROSS_VALIDATION, *_ONE_MODEL, heading=RERUN, example="linear_svc --data donateacry")
def pairwise(model: Model = "linear_svc", **options: Any) -> "PairwiseScores":
    """Score a model on every pair of classes.

    It also scores the first two classes, the first three, and so on.

    Returns:
        The score of each of these `subsets` of the classes.
    """
    from cry_experiments.workflows.pairwise import pairwise

    return pairwise(_make_config(model, **options))


@public(*_CROSS_VALIDATION, "settings", without=["manifest"], heading=RERUN, example="--data my-corpus")
def reproduce(**options: Any) -> "Reproduction":
    """Run the cry study of Deleanu (2020) on a corpus.

    A setting goes to every recipe whose model has it, and is held fixed in the grids.

    Returns:
        The scores of the study's `recipes`.
    """
    from cry_experiments.workflows.reproduce import reproduce

    return reproduce(_make_config(**options))


@public("experiment", heading=USE, example="1a2b --name pain-classifier")
def register(
    run_id: Annotated[str | None, Option("The run's id.", default="the best run")] = None,
    *,
    name: Annotated[
        str | None,
        Option("The registered model's name.", "NAME", default="`cry-classifier`, or `cry-demo` for synthetic data"),
    ] = None,
    force: Annotated[bool, Option("Makes it the champion whatever its scores.")] = False,
    meanings: Meanings = None,
    **options: Any,
) -> "Registration":
    """Put a run's model into the registry.

    It becomes the champion if it has earned that.

    Returns:
        The model's `name`, `version` and `aliases`, and any `objection` to making it the champion.
    """
    from cry_experiments.workflows.register import register

    return register(run_id or None, name, force, options.get("experiment"), meanings)


@public(
    SegmentationOptions,
    "positive",
    "prevalence",
    "subject",
    "subject_pattern",
    "jobs",
    "cluster",
    heading=USE,
    example="models:/cry-classifier@champion new-cries/ --csv",
)
def predict(
    model_uri: ModelUri,
    *paths: Annotated[
        Union[Paths, "pd.DataFrame"], Option("Audio files, folders or manifests; tables, for a model trained on one.")
    ],
    any_sound: AnySound = False,
    cries: Annotated[bool, Option("Lists the single cries of a long recording, and not its episodes.")] = False,
    out: Out = None,
    by_subject: Annotated[bool, Option("Gives one answer for each subject, from all of its recordings.")] = False,
    **options: Any,
) -> "Predictions":
    """Give each recording a label and probabilities.

    Recordings are cut as the model's were, unless `segment`, or `window` and `hop`, say otherwise.

    Returns:
        A `table` with a row for each recording or episode.

    Example:
        >>> cry.predict("models:/cry-classifier@champion", "new-cries/").table
    """
    from cry_experiments.workflows.predict import predict

    return predict(
        str(model_uri),
        _flatten_paths(paths),
        _make_config(**options),
        any_sound=any_sound,
        cries=cries,
        out=out,
        by_subject=by_subject,
    )


@public(heading=USE, example="models:/cry-classifier@champion")
def app(
    source: Annotated[
        PathLike | None,
        Option(
            "A model's URI, a run's id, or a folder that `export` or `segment` wrote.",
            default="`models:/cry-classifier@champion`, or the exported folder that you are in",
        ),
    ] = None,
    *,
    classes: Annotated[
        NamesLike | None,
        Option("The classes to label with.", "A,B", default="the last ones, or `cry`"),
    ] = None,
    sample: Annotated[
        int | None,
        Option(
            "How many stretches to label at random, before the doubtful ones.",
            "N",
            default="the last number, or up to 100",
            limits=(1, None),
        ),
    ] = None,
    data: Annotated[DataLike | None, Option("Where a run's corpus is now, if it has moved.", "PATH")] = None,
    host: Annotated[
        str | None,
        Option(
            "The address to serve on. One that other machines reach needs `CRY_APP_PASSWORD`.",
            "ADDRESS",
            default="127.0.0.1",
        ),
    ] = None,
    port: Annotated[
        int | None, Option("The port to serve on.", "N", default="the first free one from 8000", limits=(1, 65535))
    ] = None,
    follow: Annotated[
        bool, Option("Waits until a version has the URI's alias, and changes when another gets it.")
    ] = False,
) -> int:
    """Serve a page to drop a cry into, or to label in.

    For a run, the page also plays its errors. For a folder that `segment` wrote, it plays the episodes to raters.

    Returns:
        The server's exit status, once it is stopped.
    """
    from cry_experiments.workflows.app import app

    names = _make_config(classes=classes).classes if classes else ()
    return app(str(source) if source else None, data, host, port, follow, names, sample)


@public(
    CorpusOptions,
    SegmentationOptions,
    "positive",
    "prevalence",
    "stress",
    "stress_noise",
    RuntimeOptions,
    without=["task", "device"],
    heading=USE,
    example="models:/cry-classifier@champion --data other-ward",
)
def evaluate(
    model_uri: ModelUri,
    *,
    data: Annotated[DataLike | None, Option("The corpus to score the model on.", "PATH")] = None,
    distinct_subjects: Annotated[
        bool, Option("Says that each id is another infant, although it has one recording or a training subject's id.")
    ] = False,
    one_recording_each: Annotated[
        bool, Option("Says only that each id is another infant. Training subjects stay left out.")
    ] = False,
    map_labels: Annotated[
        NamesLike | None, Option("Gives the corpus's labels the names of the model's classes.", "THEIRS=OURS,...")
    ] = None,
    any_sound: AnySound = False,
    **options: Any,
) -> "Evaluation":
    """Score a stored model on another corpus.

    Whatever it was trained on is left out. A cohort of one class gets its sensitivity or its specificity.

    Returns:
        The evaluation's `run_id`, `verdict`, `metrics` and `report`.
    """
    from cry_experiments.workflows.evaluate import evaluate

    if data is None:
        raise InputError("Say which corpus to score the model on, with --data.")
    config = _make_config(data=data, distinct_subjects=distinct_subjects, **options)
    return evaluate(str(model_uri), config, one_recording_each, any_sound, map_labels)


@public(heading=USE, example="models:/cry-classifier@champion for-the-ward")
def export(
    model_uri: ModelUri, folder: Annotated[PathLike, Option("A new folder.")], *, meanings: Meanings = None
) -> "ExportedModel":
    """Write a model into a folder to hand over.

    The folder has the model, its card, and the program that opens them.

    Returns:
        The `folder`, with the model's `verdict` and any `warnings`.
    """
    from cry_experiments.workflows.stored_models import export

    return export(str(model_uri), folder, meanings)


@public(*_CORPUS, SplitOptions, without=["log_columns"])
def load(
    *,
    frames: Annotated[bool, Option("Gives each clip's frames, as `cnn` and the models of MFCCs take them.")] = False,
    **options: Any,
) -> "Dataset":
    """Load a corpus for your own scikit-learn code.

    Returns:
        Its features, labels and subjects, and a splitter with the folds of its runs.
    """
    from cry_experiments.workflows.load import load

    return load(_make_config(**options), frames)


def estimator(model: Model = "tabnet", *, random_state: int = 0, device: str = "auto", **settings: Any) -> "Classifier":
    """Return a model, with its preprocessing and class weights, as a scikit-learn estimator.

    Args:
        model: A model's name, or your own estimator.
        random_state: Seeds the model.
        device: Where a network trains, as in `train`.
        settings: The model's settings, such as `epochs=50`.
    """
    from cry_experiments.models import load_model
    from cry_experiments.training.estimator import Classifier

    load_model(model, settings)  # so that a misspelt setting is met here, and not in each fold
    return Classifier(model, random_state, device).set_params(**settings)


def _make_config(model: Any = None, **options: Any) -> "Config":
    from cry_experiments.workflows.run_ids import resolve_config_with_runs

    return resolve_config_with_runs(model, **options)


def _split_run_ids(runs: Iterable[str | Iterable[str]]) -> list[str]:
    """Return single ids, however they were grouped. `mlflow run` can pass several only in one text."""
    texts = [run if isinstance(run, str) else " ".join(run) for run in runs]
    return " ".join(texts).replace(",", " ").split()


def _flatten_paths(arguments: Iterable[Any]) -> list[Any]:
    """Return one list of the paths, however they were grouped. A DataFrame stays as it is."""
    paths: list[Any] = []
    for argument in arguments:
        if isinstance(argument, str | Path):
            paths.append(Path(argument).expanduser())
        elif hasattr(argument, "columns"):
            paths.append(argument)
        else:
            paths += _flatten_paths(argument)
    return paths
