"""The `cry` command: parses, calls one workflow, and prints its outcome or the user's mistake."""

import io
import signal
import sys
from typing import cast

from cry_experiments.cli.commands import app
from feature_store.errors import InputError

_FLAGS = ("--json", "--csv", "--force", "--distinct-subjects")


def main() -> None:
    for stop in signal.valid_signals():  # like Ctrl-C, so that runs are ended and servers stopped; nohup is respected
        if getattr(stop, "name", "") in ("SIGTERM", "SIGHUP") and signal.getsignal(stop) == signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):  # redirected on Windows, they would refuse most class names
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(_without_flag_values(sys.argv[1:]), prog_name="cry")
    except (InputError, PermissionError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _without_flag_values(arguments: list[str]) -> list[str]:
    """`mlflow run` can only pass a flag with a value: `-P force=true` arrives as `--force true`."""
    kept: list[str] = []
    for argument in arguments:
        if not (kept and kept[-1].replace("_", "-") in _FLAGS and argument.lower() in ("true", "false")):
            kept.append(argument)
        elif argument.lower() == "false":
            kept.pop()
    return kept
