"""The commands. Each hands its arguments to the workflow of the same name."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cry_experiments as cry
from cry_experiments.cli.options import CORPUS, CUTTING, FEATURES, RUN, SPLIT, TRAINING, WORKERS, command

app = typer.Typer(
    help="Classify why a newborn cries, with scores that hold on unseen infants. A research tool, no medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    # `mlflow run -P test_size=0.2` arrives as --test_size.
    context_settings={"token_normalize_func": lambda name: name.replace("_", "-")},
)
store = typer.Typer(help="Look after the feature store.", no_args_is_help=True)
app.add_typer(store, name="store")

_MODELS = "mlp, linear_svc, cnn, gmm_ubm, ivector, patternnet, knn, naive_bayes, tree, random_subspace or majority"
ModelName = Annotated[str | None, typer.Argument(help=f"tabnet (the default), {_MODELS}.")]
ModelUri = Annotated[str, typer.Argument(help="Such as models:/cry-classifier@champion.")]


@command(app, "data", "features", "level", *CUTTING, *WORKERS)
def extract(**options: Any) -> Any:
    """Fill the feature store with whatever a corpus lacks."""
    return cry.extract(**options)


@command(app, *CORPUS, *FEATURES, *WORKERS, "experiment")
def audit(**options: Any) -> Any:
    """Say whether a corpus can support a claim."""
    return cry.audit(**options)


@command(app, *TRAINING, "from_model")
def train(model: ModelName = None, **options: Any) -> Any:
    """Score a model, fit it on all development data, and log one run."""
    return cry.train(model, **options)


@command(app, *TRAINING)
def sweep(
    model: ModelName = None,
    trials: Annotated[int | None, typer.Option(min=1, help="The study's total. Default: 30, or a whole grid.")] = None,
    study: Annotated[str | None, typer.Option(help="Its name, to resume it by. Default: MODEL-CORPUS.")] = None,
    timeout: Annotated[float | None, typer.Option(min=0, help="Start no trial after this many seconds.")] = None,
    **options: Any,
) -> Any:
    """Tune a model with Optuna, and refit the winner. The same command resumes a study."""
    return cry.sweep(model, trials=trials, study=study, timeout=timeout, **options)


@command(app, *CORPUS, *FEATURES, *SPLIT, "select", "set", *RUN)
def baselines(**options: Any) -> Any:
    """Train tabnet, mlp and linear_svc, and compare them."""
    return cry.baselines(**options)


@command(app, *TRAINING)
def pairwise(model: Annotated[str, typer.Argument()] = "linear_svc", **options: Any) -> Any:
    """Score a model on every pair of classes, and on growing sets of classes."""
    return cry.pairwise(model, **options)


@command(app, *CORPUS, *FEATURES, *SPLIT, "set", *RUN)
def reproduce(**options: Any) -> Any:
    """Run the cry study of Deleanu (2020) on a corpus, and write one report."""
    return cry.reproduce(**options)


@command(app, *CORPUS, *FEATURES, *SPLIT, "preset", "set", *RUN)
def select(
    models: Annotated[str | None, typer.Option(help="Default: the four classic classifiers and linear_svc.")] = None,
    selectors: Annotated[str | None, typer.Option(help="Default: all of them.")] = None,
    **options: Any,
) -> Any:
    """Score classifiers on all features, and on those of each selector."""
    return cry.select(models=models, selectors=selectors, **options)


@command(app, *WORKERS)
def segment(
    paths: Annotated[list[Path], typer.Argument(help="Recordings, folders or manifests.")],
    out: Annotated[Path | None, typer.Option(help="A new folder. Default: cry-segments.")] = None,
    no_pictures: Annotated[bool, typer.Option("--no-pictures", help="Draw no spectrograms.")] = False,
    **options: Any,
) -> Any:
    """Find the cries in recordings, and write them as a manifest, Audacity labels and spectrograms."""
    return cry.segment(*paths, out=out, pictures=not no_pictures, **options)


@command(app, "experiment")
def compare(
    runs: Annotated[list[str] | None, typer.Argument(help="Run ids. Default: all runs of the experiment.")] = None,
    **options: Any,
) -> Any:
    """Rank the runs that share a corpus and folds."""
    return cry.compare(*" ".join(runs or []).replace(",", " ").split(), **options)


@command(app, "experiment")
def register(
    run: Annotated[str | None, typer.Argument(help="A run id. Default: the best run by cv_uar.")] = None,
    name: Annotated[str | None, typer.Option(help="Default: cry-classifier, or cry-demo for synthetic data.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Make it the champion whatever its scores.")] = False,
    **options: Any,
) -> Any:
    """Register a run's model, and make it the champion if it has earned that."""
    return cry.register(run or None, name=name, force=force, **options)


@command(app, *CUTTING, *WORKERS)
def predict(
    model_uri: ModelUri,
    paths: Annotated[
        list[Path], typer.Argument(help="Audio files, folders or manifests; tables, for a model trained on one.")
    ],
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    **options: Any,
) -> Any:
    """Give each recording a label and probabilities."""
    predictions = cry.predict(model_uri, *paths, **options)
    return predictions.shown_as_csv() if csv else predictions


@command(app, *CORPUS, *WORKERS, "experiment")
def evaluate(
    model_uri: ModelUri,
    distinct_subjects: Annotated[
        bool, typer.Option("--distinct-subjects", help="Ids equal to the model's training subjects are other infants.")
    ] = False,
    **options: Any,
) -> Any:
    """Score a stored model on another corpus, leaving out whatever it was trained on."""
    return cry.evaluate(model_uri, distinct_subjects=distinct_subjects, **options)


@app.command()
def ui(
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: the first free one from 5000.")] = None,
) -> None:
    """Start the MLflow UI on the local store."""
    raise typer.Exit(cry.ui(port))


@command(store, name="list")
def store_list() -> Any:
    """Show what is stored."""
    return cry.store_list()


@command(store, name="verify")
def store_verify() -> Any:
    """Check every stored part, and name those that are damaged."""
    return cry.store_verify()


@command(store, name="compact")
def store_compact() -> Any:
    """Merge small parts, and remove damaged ones, repeated rows and what killed runs left behind."""
    return cry.store_compact()


@command(store, *CORPUS, *FEATURES, *WORKERS, name="export")
def store_export(
    path: Annotated[Path, typer.Argument(help="A .parquet or .csv file.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    **options: Any,
) -> Any:
    """Write a corpus's features as one wide table."""
    return cry.store_export(path, force=force, **options)
