"""How much of a recording is crying, in words. Its picture is in `recording_plots.py`, as matplotlib loads slowly."""

import pandas as pd

from cry_experiments.common.text import format_duration
from cry_experiments.pipeline.episodes import Crying
from cry_experiments.reports.terminal import Summary


def summarise_crying(name: str, crying: Crying) -> Summary:
    """Yield a line on the recording of this name and, if it is longer than an hour, a table by the hour."""
    yield f"{name}: {describe_crying(crying)}"
    hours = crying.by_hour()
    if len(hours) > 1:
        yield pd.DataFrame(
            {
                "Hour": hours["hour"],
                "Recorded": hours["recorded_seconds"].map(format_duration),
                "Crying": hours["crying_seconds"].map(format_duration),
                "Without pauses": hours["cry_unit_seconds"].map(format_duration),
            }
        )


def describe_crying(crying: Crying) -> str:
    """Say how long the crying lasts, with and without its pauses."""
    total = crying.by_hour().sum()
    return (
        f"crying for {format_duration(total['crying_seconds'])} of {format_duration(crying.seconds)} minutes "
        f"({total['crying_seconds'] / crying.seconds:.0%}). Without the pauses between single cries, "
        f"it is {format_duration(total['cry_unit_seconds'])}."
    )
