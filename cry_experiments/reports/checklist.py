"""Which of a paper's files answers which item of TRIPOD+AI, and what the author must still write.

The numbers are those of the statement (Collins et al., 2024). The words are not, and don't replace it.
"""

from collections.abc import Collection
from typing import NamedTuple

import pandas as pd


class _Item(NamedTuple):
    """An item, the files that answer it, what is left to write with them, and what is left if there are none."""

    number: str
    topic: str
    files: tuple[str, ...] = ()
    left: str = ""
    left_without_files: str = "All"


_BY_HELPS = "All; cry report --by helps"
_ITEMS = (
    _Item("1–4", "Title, abstract, background and aims"),
    _Item("5–6", "Where the data are from, and who could take part", ("methods",), "Sites, dates, criteria and care"),
    _Item("7", "How the recordings were prepared", ("methods",), "Any steps before this software"),
    _Item("8", "The outcome", ("methods",), "Its definition, who judged it, and whether blind"),
    _Item("9", "The predictors", ("methods",), "Why these, and how and when they were recorded"),
    _Item("10", "Why so many infants", left_without_files="All; cry curve helps"),
    _Item("11", "Missing values", ("characteristics", "flow"), "Why they are missing"),
    _Item("12", "The model, its validation and its measures", ("methods",), "Why this model"),
    _Item("13", "Unequal classes", ("methods", "calibration")),
    _Item("14", "Fairness", ("subgroups",), "What was done for it", _BY_HELPS),
    _Item("15", "What the model answers, and any threshold", ("methods",), "Why that threshold"),
    _Item("16", "How the test data differ from the training data", ("characteristics",), "Setting and criteria"),
    _Item("17–19", "Ethics, funding, interests, protocol, registration, sharing, and parents' part"),
    _Item("20a", "Who was left out, and why", ("flow",), "Those left out before the corpus was made"),
    _Item("20b–c", "Who took part", ("characteristics",), "Anything that the corpus has no column for"),
    _Item("21", "Infants and outcomes in each analysis", ("flow", "scores", "classes")),
    _Item("22", "The model itself", left_without_files="Where to get it; cry export writes it"),
    _Item(
        "23a", "Performance, with intervals", ("scores", "screening", "calibration", "decision_curve", "added_value")
    ),
    _Item("23a–b", "Performance by subgroup and by site", ("subgroups",), left_without_files=_BY_HELPS),
    _Item("24", "Any updating of the model"),
    _Item("25–26", "Meaning and limits", ("confounds",), "The discussion"),
    _Item("27", "Use in care, and what comes next"),
)


def checklist_table(written: Collection[str]) -> pd.DataFrame:
    """Return a row for each item. `written` has the names of the report's files, without their endings."""
    rows = []
    for item in _ITEMS:
        files = [name for name in item.files if name in written]
        left = item.left if files else item.left_without_files
        rows.append((item.number, item.topic, ", ".join(files), left))
    return pd.DataFrame(rows, columns=["Item", "Topic", "Answered by", "Still to write"])
