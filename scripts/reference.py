"""Writes what follows from the options' declarations: the stub for editors, and the tables of docs/commands.md.

`make reference` runs this. A test fails while either file is out of date.
"""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

from cry_experiments.api import functions
from cry_experiments.api.signatures import PUBLIC_FUNCTIONS, Parameter, PublicFunction, format_type, shared_parameters

ROOT = Path(__file__).parents[1]
STUB = ROOT / "cry_experiments" / "__init__.pyi"
MANUAL = ROOT / "docs" / "commands.md"

_STUB_HEADER = """# `make reference` writes this file from options.py and api/functions.py. Don't edit it.

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from cry_experiments.api.functions import estimator as estimator
from cry_experiments.common.progress import show_progress as show_progress
"""
_TABLES = re.compile(
    r"(?<=<!-- `make reference` writes these tables. -->\n).*(?=<!-- End of its tables. -->)", re.DOTALL
)


def format_stub() -> str:
    """Return the public functions with all their options spelt out, for editors to complete."""
    lines = [_STUB_HEADER, *_list_type_imports(), *(_format_function(function) for function in PUBLIC_FUNCTIONS)]
    text = "\n".join(lines)
    for command in (["check", "--fix-only", "--quiet"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--stdin-filename", str(STUB)]
        text = subprocess.run(ruff, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True, cwd=ROOT).stdout
    return text


def format_manual() -> str:
    """Return docs/commands.md with today's tables of options."""
    rows_by_heading: dict[str | None, list[str]] = {}
    for parameter in shared_parameters().values():
        if not parameter.option.python_only:
            rows_by_heading.setdefault(parameter.heading, []).append(_format_row(parameter))

    tables = "\n"
    for heading, rows in rows_by_heading.items():
        tables += f"### {heading}\n\n| Option | Meaning | Default |\n|---|---|---|\n{''.join(rows)}\n"

    tables += "### Options of one command\n\n| Command | Option | Meaning | Default |\n|---|---|---|---|\n"
    for function in PUBLIC_FUNCTIONS:
        for parameter in function.parameters:
            if function.heading and not parameter.heading and not parameter.is_argument:
                tables += f"| `{function.name.replace('_', ' ')}` {_format_row(parameter)}"
    return _TABLES.sub(lambda _: tables + "\n", MANUAL.read_text(encoding="utf-8"))


def _list_type_imports() -> list[str]:
    """Return the imports that api/functions.py makes for type checkers. Ruff removes the unused ones."""
    module = ast.parse(inspect.getsource(functions))
    (type_checking,) = [statement for statement in module.body if isinstance(statement, ast.If)]
    return [ast.unparse(statement) for statement in type_checking.body]


def _format_function(function: PublicFunction) -> str:
    positional = []
    keywords = []
    for parameter in function.parameters:
        text = f"{parameter.name}: {format_type(parameter.signature.annotation)}"
        if parameter.signature.default is not inspect.Parameter.empty:
            text += f" = {parameter.signature.default!r}"
        if parameter.is_variadic:
            positional.append(f"*{text}")
        elif parameter.is_positional:
            positional.append(text)
        else:
            keywords.append(text)

    if keywords and not any(parameter.is_variadic for parameter in function.parameters):
        positional.append("*")
    result = format_type(inspect.signature(function.call).return_annotation)
    return f"def {function.name}({', '.join(positional + keywords)}) -> {result}: ..."


def _format_row(parameter: Parameter) -> str:
    option = parameter.option
    name = f"`{parameter.flag} {option.metavar}`" if option.metavar else f"`{parameter.flag}`"
    if option.manual:
        name = f"[{name}]({option.manual})"
    return f"| {name} | {option.help} | {parameter.default_text or ''} |\n"


if __name__ == "__main__":
    STUB.write_text(format_stub(), encoding="utf-8")
    MANUAL.write_text(format_manual(), encoding="utf-8")
