"""The `cry` command: runs one public function, and turns the user's mistakes into one message and exit status 2."""

import errno
import io
import os
import re
import signal
import sys
from concurrent.futures import BrokenExecutor, CancelledError
from pathlib import Path
from typing import cast

from cry_experiments.cli.commands import list_flags, make_app
from cry_experiments.common.progress import show_progress
from cry_experiments.common.text import hide_passwords
from feature_store.errors import InputError
from feature_store.runtime import dedicate

# SQLite, safetensors, torch and MLflow each wrap a full disk in an error of their own, and keep only its words.
_FULL_DISK = re.compile("No space left on device|Disk quota exceeded|disk is full|not enough space on the disk")
_HOW_TO_RESUME = "The same command goes on from what is finished."


def main() -> None:
    """Run the command that `sys.argv` names."""
    _treat_termination_as_ctrl_c()
    for stream in (sys.stdout, sys.stderr):  # redirected on Windows, they would refuse most class names
        cast(io.TextIOWrapper, stream).reconfigure(encoding="utf-8", errors="backslashreplace")
    dedicate()
    show_progress()

    arguments = sys.argv[1:]
    if os.name == "nt" and "MLFLOW_RUN_ID" in os.environ:
        arguments = _remove_double_quoting(arguments)
    try:
        app = make_app(arguments[0] if arguments else "")
        app(_remove_flag_values(arguments), prog_name="cry")
    except Exception as error:
        message = _explain_error(error)
        if message is None:
            raise
        print(f"Error: {hide_passwords(message)}", file=sys.stderr)
        sys.exit(2)


def _treat_termination_as_ctrl_c() -> None:
    """Let SIGTERM and SIGHUP end runs and stop servers, unless they are ignored, as under nohup."""
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        if number is not None and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def _explain_error(error: Exception) -> str | None:
    """Return a message for what the user can put right, and None for a fault of this program."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, PermissionError) or (isinstance(error, OSError) and error.errno == errno.EROFS):
        return _explain_refused_access(error)
    if _FULL_DISK.search(str(error)):
        place = getattr(error, "filename", None) or "the one with CRY_HOME, the tracking store or the temporary folder"
        return f"A disk is full: {place}. What was stored before is intact. Make room. {_HOW_TO_RESUME}"
    if isinstance(error, BrokenExecutor | CancelledError) or type(error).__name__ == "KilledWorker":
        return f"A worker died or was cut off. If memory ran out, lower --jobs. {_HOW_TO_RESUME}"
    if isinstance(error, ModuleNotFoundError) and error.name in ("mlflow", "optuna"):  # as in an exported folder
        return (
            f"This needs {error.name}, which is not installed. The program in an exported folder has only `app` and "
            "`predict`, for that folder: see its README.txt. For the rest, install cry-experiments."
        )
    return None


def _explain_refused_access(error: OSError) -> str:
    from cry_experiments.common.paths import home  # it brings pyarrow, which --help doesn't need

    if error.filename is None:
        return str(error)
    place = Path(error.filename).absolute()
    if place.is_relative_to(home()) or home().is_relative_to(place):
        return f"Can't write to {home()}: {error.strerror}. Set CRY_HOME to a folder that you can write to."
    return f"Can't use {place}: {error.strerror}. Change its permissions, or use another folder."


def _remove_double_quoting(arguments: list[str]) -> list[str]:
    """Rejoin the values that `mlflow run` quoted twice for cmd.exe: they arrive split at spaces, with quote marks."""
    if any(" " in argument or not argument for argument in arguments):
        return arguments
    return [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|(\S+)', " ".join(arguments))]


def _remove_flag_values(arguments: list[str]) -> list[str]:
    """Turn `--force true` into `--force`, and drop `--force false`. `mlflow run` can pass a flag only with a value."""
    flags = list_flags()
    kept: list[str] = []
    for argument in arguments:
        follows_flag = bool(kept) and kept[-1].replace("_", "-") in flags
        if follows_flag and argument.lower() == "false":
            kept.pop()
        elif not (follows_flag and argument.lower() == "true"):
            kept.append(argument)
    return kept
