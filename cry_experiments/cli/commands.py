"""The commands. Each hands its arguments to the workflow of the same name."""

from pathlib import Path
from typing import Annotated, Any

import typer

import cry_experiments as cry
from cry_experiments.cli.options import CORPUS, TRAINING, command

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

ModelName = Annotated[str | None, typer.Argument(help="tabnet (the default), mlp, linear_svc or majority.")]


@command(app, "data", "features", "jobs")
def extract(**options: Any) -> Any:
    """Fill the feature store with whatever a corpus lacks."""
    return cry.extract(**options)


@command(app, *TRAINING)
def train(model: ModelName = None, **options: Any) -> Any:
    """Score a model, fit it on all development data, and log one run."""
    return cry.train(model, **options)


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Start the MLflow UI on the local store."""
    raise typer.Exit(cry.ui(port))


@command(store, name="list")
def store_list() -> Any:
    """Show what is stored."""
    return cry.store_list()


@command(store, *CORPUS, "features", "jobs", name="export")
def store_export(
    path: Annotated[Path, typer.Argument(help="A .parquet or .csv file.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    **options: Any,
) -> Any:
    """Write a corpus's features as one wide table."""
    return cry.store_export(path, force=force, **options)
