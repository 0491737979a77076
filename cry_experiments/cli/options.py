"""The options that commands share, each declared once."""

import inspect
import json
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout
from difflib import get_close_matches
from typing import Annotated, Any

import typer

from feature_store.errors import InputError


def _option(kind: type, description: str, metavar: str | None = None) -> Any:
    return Annotated[kind | None, typer.Option(help=description, metavar=metavar, show_default=False)]


_OPTIONS = {
    "data": _option(
        str, "A folder, a manifest, a feature table, `pain`, `donateacry` or `demo` (the default).", "PATH"
    ),
    "features": _option(
        str, "compare13, compare16, egemaps, prosody, whisper, mfcc or logmel, or several. Default: the model's.", "A,B"
    ),
    "label": _option(str, "The column to predict. Default: label.", "COLUMN"),
    "label_pattern": _option(str, "Its first group is the label in a file's name; with a /, in its path.", "REGEX"),
    "level": _option(str, "normalise (the default) brings clips to one level; keep leaves their volume.", "HOW"),
    "confounds": _option(str, "More columns that describe the recording, and must not give the label away.", "A,B"),
    "use_columns": _option(str, "Columns of a feature table to use although they would be left out.", "A,B*"),
    "ignore_columns": _option(str, "Columns of a feature table to leave out.", "A,B*"),
    "classes": _option(str, "Keep only these classes.", "A,B"),
    "subject_pattern": _option(str, "Its first group is the subject in a file's name; with a /, in its path.", "REGEX"),
    "segment": _option(str, "cries: find them; given: the corpus's own segments; none: whole files.", "HOW"),
    "window": _option(float, "Cut recordings into windows of this length.", "SECONDS"),
    "hop": _option(float, "From one window's start to the next. Default: a window's length.", "SECONDS"),
    "tier": _option(str, "The tier of a TextGrid or an ELAN file that marks the cries. Default: the infant's.", "NAME"),
    "split": _option(str, "subject (the default), or clip, which lets one infant be on both sides.", "BY"),
    "folds": _option(int, "Default: 5. With 1, only the first of them is scored.", "K"),
    "test_size": _option(float, "The share of subjects to hold out as a test part.", "F"),
    "select": _option(str, "Inside each fold: anova, correlation, infogain, cfs, ps, ps_mcgp or none.", "METHOD"),
    "preset": _option(str, "A named recipe for the model.", "NAME"),
    "config": _option(str, "A YAML file of options and settings, such as a run's config.yaml.", "FILE"),
    "set": _option(list[str], "A model setting, such as epochs=50. `--epochs 50` does the same.", "KEY=VALUE"),
    "from_model": _option(str, "A stored network to train further.", "URI"),
    "seed": _option(int, "Default: 0. It doesn't change the folds.", "N"),
    "jobs": _option(int, "Processes to use. Default: all cores.", "N"),
    "cluster": _option(str, "A Dask scheduler whose workers do the work, such as tcp://HOST:8786.", "ADDRESS"),
    "device": _option(str, "auto (the default), cpu, cuda, cuda:N or mps.", "NAME"),
    "experiment": _option(str, "The MLflow experiment.", "NAME"),
}
CUTTING = ("segment", "window", "hop", "tier")
FEATURES = ("features", "level", "use_columns", "ignore_columns")
CORPUS = ("data", "label", "label_pattern", "classes", "subject_pattern", "confounds", *CUTTING)
SPLIT = ("split", "folds", "test_size")
WORKERS = ("jobs", "cluster")
RUN = ("seed", *WORKERS, "device", "experiment")
TRAINING = (*CORPUS, *FEATURES, *SPLIT, "select", "preset", "config", "set", *RUN)

_AS_JSON = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def command(app: typer.Typer, *shared: str, name: str | None = None) -> Callable[[Callable[..., Any]], None]:
    """Registers a function that returns an outcome. It receives those `shared` options that were given as keywords."""

    def register(function: Callable[..., Any]) -> None:
        def run(context: typer.Context, as_json: bool, **given: Any) -> None:
            if "set" in shared:
                # With no model named, the parser takes the first `--setting` for one.
                first = [given.pop("model")] if (given.get("model") or "").startswith("--") else []
                _refuse_misspelt_options(first + context.args, given)
                given["settings"] = _settings(given.pop("set") or [], first + context.args)
            with redirect_stdout(sys.stderr):  # MLflow prints links to its server
                outcome = function(**{key: value for key, value in given.items() if value is not None})
            if as_json:
                print(json.dumps(outcome.as_json(), indent=2, default=str))
            else:
                outcome.show()
            raise typer.Exit(outcome.exit_status)

        keyword = inspect.Parameter.KEYWORD_ONLY
        own = [own for own in inspect.signature(function).parameters.values() if own.kind != own.VAR_KEYWORD]
        parameters = [
            *own,
            *(inspect.Parameter(key, keyword, default=None, annotation=_OPTIONS[key]) for key in shared),
            inspect.Parameter("as_json", keyword, default=False, annotation=_AS_JSON),
            inspect.Parameter("context", keyword, annotation=typer.Context),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        takes_settings = dict.fromkeys(["allow_extra_args", "ignore_unknown_options"], "set" in shared)
        app.command(name or function.__name__, help=function.__doc__, context_settings=takes_settings)(run)

    return register


def _refuse_misspelt_options(extra: list[str], options: Iterable[str]) -> None:
    for key in (word[2:].partition("=")[0] for word in extra if word.startswith("--")):
        if nearest := get_close_matches(key.replace("-", "_"), list(options), n=1, cutoff=0.8):
            raise InputError(f"Unknown option or setting '{key}'. Did you mean --{nearest[0].replace('_', '-')}?")


def _settings(assignments: list[str], extra: list[str]) -> dict[str, str]:
    """From `--set a=1`, and from `--a 1`, which is how `mlflow run -P a=1` arrives."""
    assignments = [part for text in assignments for part in re.split(r"[\s,]+(?=\w+=)", text.strip())]
    words = iter(extra)
    for word in words:
        if not word.startswith("--"):
            raise InputError(f"Unexpected argument '{word}'. See --help for the options.")
        assignments.append(word[2:] if "=" in word else f"{word[2:]}={next(words, '')}")
    for assignment in assignments:
        if "=" not in assignment:
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as epochs=50.")
    return {key.strip(): value.strip() for key, _, value in (assignment.partition("=") for assignment in assignments)}
