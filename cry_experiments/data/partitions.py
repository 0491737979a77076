"""The names that corpora give their parts."""

import re

from cry_experiments.common.text import casefold

PARTITIONS = {
    **dict.fromkeys(("train", "training", "dev", "devel", "development", "val", "valid", "validation"), "development"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def partition_named(name: str) -> str | None:
    """`development` or `test`, for a name such as `Train` or `test_set`."""
    return PARTITIONS.get(re.sub(r"[_ -]?(set|data|dataset|split)$", "", casefold(name)))
