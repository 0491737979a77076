"""The flow of participants: how many clips and subjects a corpus lists, and how many each reason leaves out.

A run's `flow.json` counts the `clips` and `subjects` that were `used`, and those `excluded` for each reason. An unknown
number of subjects is `null`.
"""

import json
import re
from collections.abc import Sequence

from pydantic import BaseModel

from cry_experiments.data.corpus import Corpus
from cry_experiments.data.groups import subject_key
from cry_experiments.data.manifest import Skipped
from feature_store.errors import require_format

FLOW_FILE = "flow.json"
FORMAT_VERSION = 1
_OTHER_CLASS = "of a class that was not studied"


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


def count_flow(corpus: Corpus, skipped: Sequence[Skipped]) -> Flow:
    """Count a corpus's clips and subjects. `skipped` has what loading it left out, and then what the run did."""
    listed = corpus.listed
    subjects = dict(zip(listed["clip"], listed["subject"], strict=True))
    other_classes = [Skipped(name, _OTHER_CLASS) for name in listed["clip"][listed["other_class"].astype(bool)]]
    left_out_later = {entry.clip for entry in set(skipped) - set(corpus.skipped)}

    used = corpus.clips[~corpus.clips["clip"].isin(left_out_later)]
    counted = set(used["subject"].map(subject_key)) - {""}
    flow = Flow(used=Count(clips=len(used), subjects=len(counted) or None), excluded={})

    for reason, entries in group_by_reason([*other_classes, *skipped]).items():
        keys = {subject_key(subjects.get(entry.clip) or subjects.get(entry.file, "")) for entry in entries}
        flow.excluded[reason] = Count(clips=len(entries), subjects=None if "" in keys else len(keys - counted))
        counted |= keys
    return flow


def parse_flow(content: bytes, name: str) -> Flow:
    """Return a logged flow. `name` is for the message if a later release wrote it."""
    stored = json.loads(content)
    require_format(name, stored["format_version"], FORMAT_VERSION)
    return Flow(**stored)


def group_by_reason(skipped: Sequence[Skipped]) -> dict[str, list[Skipped]]:
    """Group what was left out by the start of its reason, without the details of a single clip."""
    groups: dict[str, list[Skipped]] = {}
    for entry in skipped:
        groups.setdefault(re.split(r": | \(|\. ", entry.reason)[0], []).append(entry)
    return groups
