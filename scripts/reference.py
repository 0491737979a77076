"""Writes the stub for editors, from the options' declarations.

`make reference` runs this. A test fails while the stub is out of date.
"""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

from cry_experiments.api import functions
from cry_experiments.api.signatures import PUBLIC_FUNCTIONS, PublicFunction, format_type

ROOT = Path(__file__).parents[1]
STUB = ROOT / "cry_experiments" / "__init__.pyi"

_STUB_HEADER = """# `make reference` writes this file from options.py and api/functions.py. Don't edit it.

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from cry_experiments.api.functions import estimator as estimator
from cry_experiments.common.progress import show_progress as show_progress
"""


def format_stub() -> str:
    """Return the public functions with all their options spelt out, for editors to complete."""
    lines = [_STUB_HEADER, *_list_type_imports(), *(_format_function(function) for function in PUBLIC_FUNCTIONS)]
    text = "\n".join(lines)
    for command in (["check", "--fix-only", "--quiet"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--stdin-filename", str(STUB)]
        text = subprocess.run(ruff, input=text, stdout=subprocess.PIPE, encoding="utf-8", check=True, cwd=ROOT).stdout
    return text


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


if __name__ == "__main__":
    STUB.write_text(format_stub(), encoding="utf-8")
