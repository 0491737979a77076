"""How much audio a served model takes in one request, so that it answers before MLflow's server gives up."""

from collections.abc import Iterable
from contextlib import suppress

from mlflow.environment_variables import MLFLOW_SCORING_SERVER_REQUEST_TIMEOUT as TIMEOUT

from feature_store.audio import Stream
from feature_store.errors import InputError

_TIMES_REAL_TIME = 15
"""One core finds cries at about 120 times real time, and measures them at 30 (Whisper) to 100 (ComParE)."""
_LEAST_SECONDS = 1
"""What a shorter clip counts for, as each has a cost of its own."""


def too_much_audio(recordings: Iterable[bytes]) -> str | None:
    """Returns the reason to refuse these files, if there is one. Outside a server there is none."""
    if not TIMEOUT.is_set():
        return None
    left = limit = TIMEOUT.get() * _TIMES_REAL_TIME
    for audio in recordings:
        stream = Stream(audio)
        with suppress(InputError):  # measuring meets it again, and names its row
            any(stream.seconds > left for _ in stream)
        if (left := left - max(stream.seconds, _LEAST_SECONDS)) < 0:
            return (
                f"This server gives a request {TIMEOUT.get()} s, which is enough for {limit / 60:.3g} minutes of "
                "audio. Send it in parts, or start `mlflow models serve` with a longer --timeout."
            )
    return None
