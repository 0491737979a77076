"""A recording's answer, from those of its segments."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from cry_experiments.data.segmentation import NO_CRY


def overall(segments: pd.DataFrame, classes: Sequence[str]) -> dict[str, Any]:
    """The mean of their probabilities. Without segments there was no cry, and there are none."""
    probabilities = segments[[f"p_{name}" for name in classes]].mean()
    return {"label": classes[probabilities.argmax()] if len(segments) else NO_CRY, **probabilities}


def described(answer: dict[str, Any]) -> dict[str, Any]:
    """With its probabilities under one key, as JSON gives them."""
    probabilities = {key[2:]: value for key, value in answer.items() if key.startswith("p_")}
    rest = {key: value for key, value in answer.items() if not key.startswith("p_")}
    return rest | {"probabilities": probabilities if sum(probabilities.values()) > 0 else None}
