"""What lies in a folder beside the files that are read."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.data.marks import label_files
from cry_experiments.data.named.synthetic import MARKER
from feature_store.audio.files import files_in

_KINDS_SHOWN = 12


def other_files(folder: Path, used: Iterable[Path]) -> list[Path]:
    """The files at any depth that are neither in `used` nor named as a label file of one of those."""
    taken = {path.absolute() for path in [*used, folder / MARKER]}
    names = {(path.parent, casefold(name)) for path in taken for name in (path.name, path.stem)}
    return [
        file
        for file in files_in(folder.absolute())
        if file not in taken
        and not (file.suffix.lower() in label_files.SUFFIXES and (file.parent, casefold(file.stem)) in names)
    ]


def other_files_notes(files: Collection[Path]) -> list[str]:
    """One sentence that counts the files by extension, or none if there are no files."""
    if not files:
        return []
    kinds = Counter(file.suffix.lower() or "without an extension" for file in files).most_common()
    counts = abbreviate((f"{number:,} {kind}" for kind, number in kinds), _KINDS_SHOWN)
    return [f"{count_noun(len(files), 'other file')} {'was' if len(files) == 1 else 'were'} not read: {counts}."]
