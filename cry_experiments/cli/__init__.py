"""The `cry` command: parses, calls one workflow, and prints its outcome or the user's mistake."""

import signal
import sys

from cry_experiments.cli.commands import app
from feature_store.errors import InputError


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="cry")
    except (InputError, PermissionError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
