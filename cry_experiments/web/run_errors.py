"""A run's errors for the page to list, with the local audio that they were made on."""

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


@dataclass(frozen=True)
class _Clip:
    """Where a clip's audio is. `stamp` tells whether its file has changed since it was verified."""

    path: Path
    span: Span | None
    stamp: tuple[int, int] | None


@dataclass(frozen=True)
class RunErrors:
    """The held-out clips that a run got wrong, the worst first."""

    description: Mapping[str, Any]
    """What the page is told of the run and its errors, as JSON."""
    clips: Mapping[int, _Clip]
    """The clips that can be played, by an error's number. The page asks by that alone, so it reaches no other file."""
    cry_finder: Cries

    @classmethod
    def of(cls, title: str, sentence: str, assessment: Assessment, verified: pd.DataFrame, cry_finder: Cries) -> Self:
        """Collect an assessment's errors. `verified` has the clips whose audio is known to be what the run scored."""
        held_out = assessment.held_out
        errors = pd.concat([find_worst_errors(scores).assign(part=part) for part, scores in held_out.items()])
        severity = "probability" if assessment.task.classes else "error"
        errors = errors.sort_values(severity, key=abs, ascending=False, kind="stable", ignore_index=True)
        description = {
            "title": title,
            "sentence": sentence,
            "above_chance": assessment.verdict == "above_chance",
            "clips": sum(len(scores.predictions) for scores in held_out.values()),
            "errors": errors.reset_index(names="number").to_dict("records"),
        }

        by_name = {}
        for row in verified[verified["clip"].isin(errors["clip"])].to_dict("records"):
            by_name[row["clip"]] = _Clip(row["path"], row.get("span"), _read_stamp(row["path"]))
        by_number = {number: by_name[name] for number, name in errors["clip"].items() if name in by_name}
        return cls(description, by_number, cry_finder)

    def read_audio(self, number: int) -> AudioResponse:
        """Return the audio of one error with its cries, or the reason why it can't be played."""
        clip = self.clips.get(number)
        if clip is None or _read_stamp(clip.path) != clip.stamp:
            return AudioResponse({"problem": "Its audio is missing here, or is not the audio that was scored."})
        try:
            if clip.span:
                _, samples = next(Stream(clip.path).excerpts([clip.span]))
            else:
                samples = decode(clip.path)
        except UnusableAudioError as reason:
            return AudioResponse({"problem": f"Its audio is {reason}."})
        return AudioResponse({}, samples, self.cry_finder.find([samples]).tolist())


def _read_stamp(path: Path) -> tuple[int, int] | None:
    """Return a file's size and the time of its last change, or None if it is missing."""
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_size, status.st_mtime_ns
