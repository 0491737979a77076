"""The `cry` command: parses, calls one workflow, and prints its outcome or the user's mistake."""

import errno
import io
import os
import re
import signal
import sys
from concurrent.futures import BrokenExecutor, CancelledError
from pathlib import Path
from typing import cast

from cry_experiments.cli.commands import app
from cry_experiments.common.progress import show_progress
from cry_experiments.common.text import hide_passwords
from feature_store.errors import InputError
from feature_store.runtime.process import dedicate

_FLAGS = (
    "--json",
    "--csv",
    "--force",
    "--distinct-subjects",
    "--one-recording-each",
    "--no-pictures",
    "--fit",
    "--stress",
    "--any-sound",
    "--cries",
    "--by-subject",
    "--follow",
)
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|disk is full|not enough space on the disk")


def main() -> None:
    for stop in signal.valid_signals():  # like Ctrl-C, so that runs are ended and servers stopped; nohup is respected
        if getattr(stop, "name", "") in ("SIGTERM", "SIGHUP") and signal.getsignal(stop) == signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):  # redirected on Windows, they would refuse most class names
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    dedicate()
    show_progress()
    arguments = _unquoted(sys.argv[1:]) if os.name == "nt" and "MLFLOW_RUN_ID" in os.environ else sys.argv[1:]
    try:
        app(_without_flag_values(arguments), prog_name="cry")
    except Exception as error:
        if (message := _explained(error)) is None:
            raise
        print(f"Error: {hide_passwords(message)}", file=sys.stderr)
        sys.exit(2)


def _explained(error: Exception) -> str | None:
    """A message for what the user can put right, and None for a fault of this program."""
    again = "The same command goes on from what is finished."
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, PermissionError) or (isinstance(error, OSError) and error.errno == errno.EROFS):
        return _refused(error)
    if _FULL_DISK.search(str(error)):  # SQLite, safetensors, torch and MLflow each wrap it in an error of their own
        place = getattr(error, "filename", None) or "the one with CRY_HOME, the tracking store or the temporary folder"
        return f"A disk is full: {place}. What was stored before is intact. Make room. {again}"
    if isinstance(error, BrokenExecutor | CancelledError) or type(error).__name__ == "KilledWorker":
        return f"A worker died or was cut off. If memory ran out, lower --jobs. {again}"
    return None


def _refused(error: OSError) -> str:
    from cry_experiments.common.paths import home  # it brings pyarrow, which --help doesn't need

    if error.filename is None:
        return str(error)
    place = Path(error.filename).absolute()
    if place.is_relative_to(home()) or home().is_relative_to(place):
        return f"Can't write to {home()}: {error.strerror}. Set CRY_HOME to a folder that you can write to."
    return f"Can't use {place}: {error.strerror}. Change its permissions, or use another folder."


def _unquoted(arguments: list[str]) -> list[str]:
    """For cmd.exe, `mlflow run` quotes twice, so a value arrives split at its spaces and with its quote marks on."""
    if any(" " in argument or not argument for argument in arguments):
        return arguments
    return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', " ".join(arguments))]


def _without_flag_values(arguments: list[str]) -> list[str]:
    """`mlflow run` can only pass a flag with a value: `-P force=true` arrives as `--force true`."""
    kept: list[str] = []
    for argument in arguments:
        if not (kept and kept[-1].replace("_", "-") in _FLAGS and argument.lower() in ("true", "false")):
            kept.append(argument)
        elif argument.lower() == "false":
            kept.pop()
    return kept
