"""The verdicts, and what each means. They stand apart from `Assessment`, which a served model does without."""

from typing import Literal

Verdict = Literal["above_chance", "chance", "confounded", "unverified", "leaky"]

MEANINGS: dict[Verdict, str] = {
    "above_chance": "above chance on unseen subjects",
    "chance": "not shown to be above chance on unseen subjects",
    "confounded": "confounded, because the label can be told without the cry",
    "unverified": "unverified, because without subjects one infant may be on both sides",
    "leaky": "inflated, because the same subjects are on both sides",
}
