"""Errors that the user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class InputError(ValueError):
    """A mistake in what the user gave. The message says what, where and how to fix it."""


class UnusableAudioError(InputError):
    """A clip that has no meaningful features. The message is the reason."""


class PastTheEndError(UnusableAudioError):
    """A segment that starts after its recording's end."""


class TooLongError(UnusableAudioError):
    """More sound than may be held in memory."""


class UnknownNameError(InputError):
    """A `name` that isn't among the valid ones."""

    name = ""


class NotStorableError(Exception):
    """A fitted model that can't be written without pickle. The message is the reason."""


def unknown_name_error(kind: str, name: str, valid: Iterable[str]) -> InputError:
    """Return the error for a name that isn't among the valid ones. It suggests the nearest of those."""
    choices = {choice.casefold(): choice for choice in sorted(valid)}
    nearest = get_close_matches(name.casefold(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean '{choices[nearest[0]]}'?" if nearest else ""
    error = UnknownNameError(f"Unknown {kind} '{name}'.{hint} Valid: {', '.join(choices.values()) or 'none'}.")
    error.name = name
    return error


def require_format(what: str, found: int, supported: int) -> None:
    """Raise InputError if something was stored in a newer format than this release reads."""
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, and this release reads up to {supported}. Upgrade cry-experiments."
        )


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise InputError if a module of an optional extra is not installed."""
    if find_spec(module) is None:
        raise InputError(
            f"{purpose} needs {module}, of the extra `{extra}`. "
            f'In the folder of this project, run: pip install -c constraints.txt -e ".[{extra}]"'
        )
