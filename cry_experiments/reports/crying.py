"""How much of a recording is crying, in words."""

import pandas as pd

from cry_experiments.common.text import format_duration
from cry_experiments.pipeline.episodes import Crying
from cry_experiments.reports.terminal import Summary


def summarise_crying(name: str, crying: Crying) -> Summary:
    hours = crying.by_hour()
    yield f"{name}: {crying_sentence(crying)}"
    if len(hours) > 1:
        titles = {"recorded_seconds": "Recorded", "crying_seconds": "Crying", "cry_unit_seconds": "Without pauses"}
        yield pd.DataFrame(
            {"Hour": hours["hour"], **{title: hours[key].map(format_duration) for key, title in titles.items()}}
        )


def crying_sentence(crying: Crying) -> str:
    total = crying.by_hour().sum()
    return (
        f"crying for {format_duration(total['crying_seconds'])} of {format_duration(crying.seconds)} minutes "
        f"({total['crying_seconds'] / crying.seconds:.0%}). Without the pauses between single cries, "
        f"it is {format_duration(total['cry_unit_seconds'])}."
    )
