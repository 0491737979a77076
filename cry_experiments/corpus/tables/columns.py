"""What a column's name says about it."""

import re

from cry_experiments.text import folded

ROLES = {
    "file": (
        *("file", "path", "filepath", "filename", "fname", "fullpath", "relativepath"),
        *("audio", "audiopath", "audiofile", "audiofilename", "wav", "wavpath", "wavfile"),
    ),
    "name": ("clip", "name", "clipname", "clipid", "recording"),
    "label": ("label", "class", "classname", "classlabel", "category", "target", "reason"),
    "subject": tuple(
        f"{who}{suffix}"
        for who in ("subject", "speaker", "infant", "baby", "child", "patient", "participant")
        for suffix in ("", "id")
    ),
    "partition": ("partition", "split", "set", "subset"),
    "fold": ("fold",),
}
"""For each role, the usual names of its column, without case, spaces or punctuation."""

_ROLE_OF = {name: role for role, names in ROLES.items() for name in names}
_BOOKKEEPING = re.compile(
    r"(^|[\W_])(ids?|idx|row|unnamed|label|class|target|subject|speaker|infant|patient|fold|split)($|[\W_\d])"
    r"|^(|#|no\.?|nr\.?|number|index|level_\d+|__index_level_\d+__|start|end|time|timestamp|frame[ _]?(time|index)?)$"
)


def bare(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name))


def role_of(name: str, label: str) -> str | None:
    """A column that the user chose as the label, and that has no other role, has the role `chosen`."""
    return _ROLE_OF.get(bare(name)) or ("chosen" if folded(name) == folded(label) else None)


def is_bookkeeping(name: str) -> bool:
    """Ids, row numbers, frame times and coded labels, which must never become features."""
    return bool(_BOOKKEEPING.search(folded(re.sub(r"(?<=[a-z])(?=I[dD]$)", " ", name))))
