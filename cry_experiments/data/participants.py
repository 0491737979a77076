"""The flow of participants: how many clips and subjects a corpus lists, and how many each reason leaves out."""

import re
from collections.abc import Sequence

import pandas as pd
from pydantic import BaseModel

from cry_experiments.data.groups import subject_key
from cry_experiments.data.manifest import Skipped

FLOW_FILE = "flow.json"
FORMAT_VERSION = 1


class Count(BaseModel):
    """A number of clips and of subjects. That of the subjects is None where they aren't known."""

    clips: int
    subjects: int | None = None


class Flow(BaseModel):
    """What a run used of its corpus, as it logs that. It holds counts alone, and so names no one who was left out.

    Attributes:
        excluded: By reason. A subject counts only if none of its clips is used, and then under its first reason.
    """

    format_version: int = FORMAT_VERSION
    used: Count
    excluded: dict[str, Count]


def count_flow(clips: pd.DataFrame, skipped: Sequence[Skipped], subjects: dict[str, str]) -> Flow:
    """Count the `clips` that aren't `skipped`, and those that are. `subjects` has each listed name's subject."""
    names = {entry.clip for entry in skipped if not entry.reason.startswith("listed twice")}
    used = clips[~clips["clip"].isin(names)]
    counted = set(used["subject"].map(subject_key)) - {""}
    flow = Flow(used=Count(clips=len(used), subjects=len(counted) or None), excluded={})

    for reason, entries in group_by_reason(skipped).items():
        keys = {subject_key(subjects.get(entry.clip) or subjects.get(entry.file, "")) for entry in entries} - {""}
        flow.excluded[reason] = Count(clips=len(entries), subjects=len(keys - counted) if keys else None)
        counted |= keys
    return flow


def group_by_reason(skipped: Sequence[Skipped]) -> dict[str, list[Skipped]]:
    """Group what was left out by the start of its reason, without the details of a single clip."""
    groups: dict[str, list[Skipped]] = {}
    for entry in skipped:
        groups.setdefault(re.split(r": | \(|\. ", entry.reason)[0], []).append(entry)
    return groups
