"""Makes a command of each public function: it takes the same parameters, and prints the result."""

import inspect
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from inspect import Parameter
from typing import Any

import typer
from typer.core import TyperGroup

from cry_experiments.api import COMMANDS
from cry_experiments.cli.options import PARAMETERS, parse_settings, refuse_misspelt_options

GROUPS = {
    "Prepare a corpus": ("audit", "segment", "extract", "store"),
    "Find a model": ("auto", "train", "baselines", "sweep", "select", "ensemble"),
    "Look at the results": ("ui", "compare", "report", "curve", "pairwise", "reproduce"),
    "Use a model": ("register", "predict", "app", "evaluate", "export"),
}
_EXAMPLES = {
    "audit": "--data my-corpus --subject-pattern '^([^_]+)_'",
    "segment": "night1.wav night2.wav --out found",
    "extract": "--data my-corpus --features egemaps",
    "store": "list",
    "store list": "--json",
    "store verify": "",
    "store compact": "",
    "store export": "egemaps.csv --data my-corpus --features egemaps",
    "auto": "--data pain --minutes 20",
    "train": "tabnet --data pain --stress",
    "baselines": "--data pain",
    "sweep": "tabnet --data pain --trials 30",
    "select": "--data pain --models knn,linear_svc --selectors anova,cfs",
    "ensemble": "1a2b 3c4d 5e6f",
    "ui": "--port 5050",
    "compare": "1a2b 3c4d",
    "report": "1a2b --by sex --out paper",
    "curve": "linear_svc --data pain --width 0.1",
    "pairwise": "linear_svc --data donateacry",
    "reproduce": "--data my-corpus",
    "register": "1a2b --name pain-classifier",
    "predict": "models:/cry-classifier@champion new-cries/ --csv",
    "app": "models:/cry-classifier@champion",
    "evaluate": "models:/cry-classifier@champion --data other-ward",
    "export": "models:/cry-classifier@champion for-the-ward",
}


class _GroupedCommands(TyperGroup):
    """Typer itself groups commands only in its Rich layout, which is slower to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


def _help(command: str, description: str) -> str:
    """A paragraph that starts with a backspace isn't wrapped, so the example can be copied."""
    return f"{description}\n\n\b\nExample:\n  cry {command} {_EXAMPLES[command]}".rstrip()


app = typer.Typer(
    cls=_GroupedCommands,
    help="Classify why a newborn cries, with scores that hold on unseen infants. A research tool, no medical device.",
    epilog="`cry COMMAND --help` gives an example and the options.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    # `mlflow run -P test_size=0.2` arrives as --test_size.
    context_settings={"token_normalize_func": lambda name: name.replace("_", "-")},
)
store = typer.Typer(help=_help("store", "List, verify, compact or export the feature store."), no_args_is_help=True)
app.add_typer(store, name="store")


def _add_command(function: Callable[..., Any]) -> None:
    own = [each for each in inspect.signature(function).parameters.values() if each.name in PARAMETERS]
    name, takes_settings = function.__name__, any(each.name == "settings" for each in own)

    def run(context: typer.Context, **given: Any) -> None:
        formats = {key: given.pop(key, False) for key in ("json", "csv")}
        if takes_settings:
            # With no model named, the parser takes the first `--setting` for one.
            extra = [given.pop("model")] if (given.get("model") or "").startswith("--") else []
            refuse_misspelt_options(extra + context.args, given)
            given["settings"] = parse_settings(given["settings"] or [], extra + context.args)
        arguments = [given.pop(each.name, each.default) for each in own if each.kind == each.POSITIONAL_OR_KEYWORD]
        arguments += [word for each in own if each.kind == each.VAR_POSITIONAL for word in given.pop(each.name) or []]
        with redirect_stdout(sys.stderr):  # MLflow prints links to its server
            result = function(*arguments, **given)
        raise typer.Exit(result if isinstance(result, int) else _print(result, formats))

    defaults = {each.name: None if each.name == "runs" else each.default for each in own}
    defaults |= {} if name in ("ui", "app") else {"csv": False, "json": False} if name == "predict" else {"json": False}
    parameters = [
        Parameter(key, Parameter.KEYWORD_ONLY, default=value, annotation=PARAMETERS[key])
        for key, value in defaults.items()
    ]
    parameters.append(Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    (store if name.startswith("store_") else app).command(
        name.removeprefix("store_"),
        help=_help(name.replace("_", " "), inspect.getdoc(function) or ""),
        context_settings=dict.fromkeys(["allow_extra_args", "ignore_unknown_options"], takes_settings),
    )(run)


def _print(result: Any, formats: dict[str, bool]) -> int:
    """Prints the result, and returns the exit status."""
    if formats["json"]:
        print(json.dumps(result.as_json(), indent=2, default=str))
    elif formats["csv"]:
        sys.stdout.write(result.as_csv())
    else:
        result.show()
    return result.exit_status


for command in COMMANDS:
    _add_command(command)
