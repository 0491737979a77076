"""A run's errors, with the local audio that they were made on."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.breakdowns import find_worst_errors
from cry_experiments.web.sound import AudioResponse
from feature_store.audio import Span, Stream, decode
from feature_store.errors import UnusableAudioError
from feature_store.segmenters.cries import Cries

_NOT_THE_SAME = "Its audio is missing here, or is not the audio that was scored."


@dataclass(frozen=True)
class _Clip:
    path: Path
    span: Span | None
    stamp: tuple[int, int] | None


def _stamp(path: Path) -> tuple[int, int] | None:
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.is_file() else None


@dataclass(frozen=True)
class RunErrors:
    description: Mapping[str, Any]
    clips: Mapping[int, _Clip]
    """By an error's position. The page asks by that alone, so it can reach no other file."""
    cry_finder: Cries

    @classmethod
    def of(cls, title: str, sentence: str, assessment: Assessment, verified: pd.DataFrame, cry_finder: Cries) -> Self:
        """`verified` has the corpus's clips whose audio is known to be what the run scored."""
        held_out, order = assessment.held_out, "probability" if assessment.task.classes else "error"
        errors = pd.concat([find_worst_errors(scores).assign(part=part) for part, scores in held_out.items()])
        errors = errors.sort_values(order, key=abs, ascending=False, kind="stable", ignore_index=True)
        found = {
            own["clip"]: _Clip(own["path"], own.get("span"), _stamp(own["path"]))
            for own in verified[verified["clip"].isin(errors["clip"])].to_dict("records")
        }
        description = {
            "title": title,
            "sentence": sentence,
            "above_chance": assessment.verdict == "above_chance",
            "clips": sum(len(scores.predictions) for scores in held_out.values()),
            "errors": errors.reset_index(names="number").to_dict("records"),
        }
        return cls(description, {row: found[name] for row, name in errors["clip"].items() if name in found}, cry_finder)

    def read_audio(self, number: int) -> AudioResponse:
        clip = self.clips.get(number)
        if clip is None or _stamp(clip.path) != clip.stamp:
            return AudioResponse({"problem": _NOT_THE_SAME})
        try:
            samples = next(Stream(clip.path).excerpts([clip.span]))[1] if clip.span else decode(clip.path)
        except UnusableAudioError as reason:
            return AudioResponse({"problem": f"Its audio is {reason}."})
        return AudioResponse({}, samples, self.cry_finder.find([samples]).tolist())
