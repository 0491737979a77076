"""Makes a command of each public function: it takes the same parameters, and prints the result."""

import inspect
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from difflib import get_close_matches
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from cry_experiments.api.functions import HEADINGS
from cry_experiments.api.signatures import PUBLIC_FUNCTIONS, Parameter, PublicFunction
from feature_store.errors import InputError, UnknownNameError

COMMANDS = [function for function in PUBLIC_FUNCTIONS if function.heading]

_EVERYDAY = "Everyday options"
_OUTPUT = "Output"
_SERVERS = ("ui", "app")
_FORMATS = {"json": "Prints the result as JSON.", "csv": "Prints CSV."}
_MIN_OPTIONS_TO_GROUP = 12


def list_flags() -> set[str]:
    """Return the names of all options that take no value, such as `--force`."""
    flags = {f"--{name}" for name in _FORMATS}
    for function in COMMANDS:
        flags.update(parameter.flag for parameter in function.parameters if parameter.is_flag)
    return flags


class _CommandsUnderHeadings(TyperGroup):
    """Lists the commands under headings. Typer does so only in its Rich layout, which is slower to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(len(name) for name in self.commands)
        for heading in HEADINGS:
            names = dict.fromkeys(_split_name(function)[0] for function in COMMANDS if function.heading == heading)
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(200)) for name in names])


class _OptionsUnderHeadings(TyperCommand):
    """Lists a command's options under headings, with its arguments and the everyday options first."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        parameters = self.get_params(ctx)
        sections: dict[str, list[Any]] = {"Arguments": [], _EVERYDAY: []}
        for parameter in parameters:
            if parameter.param_type_name == "argument":
                heading = "Arguments"
            elif len(parameters) < _MIN_OPTIONS_TO_GROUP:
                heading = "Options"
            else:
                heading = getattr(parameter, "rich_help_panel", None) or _OUTPUT
            name, text = parameter.get_help_record(ctx) or ("", "")
            sections.setdefault(heading, []).append((name.removeprefix(" / "), text))

        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def make_app(first_word: str = "") -> typer.Typer:
    """Return the command line. If its first word names a command, only that one is built, which is quicker."""
    app = typer.Typer(
        cls=_CommandsUnderHeadings,
        help="Classify why a newborn cries, with scores that hold on unseen infants. "
        "A research tool, no medical device.",
        epilog="`cry COMMAND --help` gives an example and the options.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        # `mlflow run -P test_size=0.2` arrives as --test_size.
        context_settings={"token_normalize_func": lambda name: name.replace("_", "-")},
    )
    app.callback()(_declare_version)
    store_help = _format_help("List, verify, compact or export the feature store.", "store list")
    store = typer.Typer(help=store_help, no_args_is_help=True)
    app.add_typer(store, name="store")

    named = [function for function in COMMANDS if _split_name(function)[0] == first_word]
    for function in named or COMMANDS:
        _add_command(store if _split_name(function)[0] == "store" else app, function)
    return app


def _print_version(asked: bool) -> None:
    if not asked:
        return
    from importlib.metadata import PackageNotFoundError, version

    try:
        print(f"cry-experiments {version('cry-experiments')}")
    except PackageNotFoundError:  # as in an exported folder
        raise InputError("This copy of cry-experiments is not installed, so it doesn't know its version.") from None
    raise typer.Exit


def _declare_version(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def _split_name(function: PublicFunction) -> list[str]:
    """Return the words of a command: `store_list` is typed as `store list`."""
    return function.name.split("_")


def _format_help(description: str, example: str) -> str:
    # A paragraph that starts with a backspace isn't wrapped, so the example can be copied.
    return f"{description}\n\n\b\nExample:\n  cry {example}".rstrip()


def _add_command(app: typer.Typer, function: PublicFunction) -> None:
    parameters = [parameter for parameter in function.parameters if not parameter.option.python_only]
    takes_settings = any(parameter.name == "settings" for parameter in parameters)

    def run(context: typer.Context, **given: Any) -> None:
        formats = [name for name in _FORMATS if given.pop(name, False)]
        if takes_settings:
            _collect_settings(given, context.args)

        arguments: list[Any] = []
        for parameter in parameters:
            if parameter.is_variadic:
                arguments += given.pop(parameter.name) or []
            elif parameter.is_positional:
                arguments.append(given.pop(parameter.name, parameter.default))

        with (
            _suggesting_options([parameter.name for parameter in parameters], list(given.get("settings") or ())),
            redirect_stdout(sys.stderr),
        ):  # MLflow prints links to its server
            result = function.call(*arguments, **given)
        if function.name in _SERVERS:
            raise typer.Exit(result)
        _print_result(result, formats)
        raise typer.Exit(result.exit_status)

    # Typer reads a command's options from its function's signature.
    declared = [_declare(parameter) for parameter in parameters] + _declare_formats(function)
    declared.append(_keyword("context", typer.Context))
    run.__signature__ = inspect.Signature(declared)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in declared}

    words = _split_name(function)
    register = app.command(
        words[-1],
        cls=_OptionsUnderHeadings,
        help=_format_help(function.description, " ".join([*words, function.example])),
        context_settings={"allow_extra_args": takes_settings, "ignore_unknown_options": takes_settings},
    )
    register(run)


def _declare(parameter: Parameter) -> inspect.Parameter:
    """Return a parameter as Typer needs it. Whatever is no flag or plain number stays text, for `Config` to parse."""
    option = parameter.option
    default = parameter.signature.default
    text = parameter.help.replace("`", "")

    if parameter.is_argument:
        argument = typer.Argument(help=text, show_default=False)
        if parameter.is_variadic:
            return _keyword(parameter.name, Annotated[list[str] | None, argument], None if option.default else default)
        return _keyword(parameter.name, Annotated[str | None, argument], default)

    value_type: Any = str
    if parameter.name in ("settings", "meanings"):
        value_type = list[str]
    elif parameter.types in [(bool,), (int,), (float,)]:
        value_type = parameter.types[0]

    declaration = typer.Option(
        f" /{parameter.flag}" if default is True else parameter.flag,  # Typer's way to name only the flag for False
        help=text,
        metavar=option.metavar,
        min=option.limits[0],
        max=option.limits[1],
        show_default=False,
        rich_help_panel=_EVERYDAY if option.everyday or not parameter.heading else parameter.heading,
    )
    return _keyword(parameter.name, Annotated[value_type | None, declaration], default)


def _declare_formats(function: PublicFunction) -> list[inspect.Parameter]:
    if function.name in _SERVERS:
        return []
    names = ["csv", "json"] if function.name == "predict" else ["json"]
    return [_keyword(name, Annotated[bool, typer.Option(f"--{name}", help=_FORMATS[name])], False) for name in names]


def _keyword(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _collect_settings(given: dict[str, Any], unknown_words: list[str]) -> None:
    """Turn `--set a=1` into `given["settings"]`, and so too `--a 1`, which is how `mlflow run -P a=1` arrives."""
    if (given.get("model") or "").startswith("--"):  # with no model named, the parser took a setting for one
        unknown_words = [given.pop("model"), *unknown_words]

    assignments = []
    for text in given["settings"] or []:
        assignments += re.split(r"[\s,]+(?=\w+=)", text.strip())
    words = iter(unknown_words)
    for word in words:
        if not word.startswith("--"):
            raise InputError(f"Unexpected argument '{word}'. See --help for the options.")
        assignments.append(word[2:] if "=" in word else f"{word[2:]}={next(words, '')}")

    given["settings"] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as epochs=50.")
        given["settings"][key.strip()] = value.strip()


@contextmanager
def _suggesting_options(options: list[str], settings: list[str]) -> Iterator[None]:
    """Where the model has no such setting, suggest the option that it may be a misspelling of."""
    try:
        yield
    except UnknownNameError as error:
        key = error.name.replace("-", "_")
        nearest = get_close_matches(key, options, n=1, cutoff=0.8)
        if nearest and key in [name.replace("-", "_") for name in settings]:
            option = nearest[0].replace("_", "-")
            raise InputError(f"Unknown option or setting '{error.name}'. Did you mean --{option}?") from error
        raise


def _print_result(result: Any, formats: list[str]) -> None:
    if "json" in formats:
        print(json.dumps(result.as_json(), indent=2, default=str))
    elif "csv" in formats:
        sys.stdout.write(result.as_csv())
    else:
        result.show()
