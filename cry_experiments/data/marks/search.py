"""Finds each recording's label file, and names the files beside the recordings that may hold marks but aren't read."""

import re
from collections.abc import Collection
from pathlib import Path

from cry_experiments.common.text import abbreviate, casefold, count_noun, read_text
from cry_experiments.data.marks import Mark
from cry_experiments.data.marks.label_files import KEY_CHILD, SUFFIXES, read_marks
from feature_store.audio import SUFFIXES as AUDIO_SUFFIXES
from feature_store.errors import InputError

_RAVEN_ENDING = re.compile(r"(\.table\.\d+)?\.selections$")
_CORRECTED_BY_EAR = re.compile(r".*(?<!\.selections)\.(txt|textgrid|eaf)", re.IGNORECASE)
"""The label files that count first. A classifier's output or a conversion often lies beside them."""
_HOLDS_MARKS = re.compile(r".*\.(textgrid|eaf|rttm|cha|its|trs|selections\.txt)", re.IGNORECASE)
_MAY_HOLD_MARKS = {*SUFFIXES, ".its", ".trs", ".xlsx", ".json", ".jams", ".xml", ".lab", ".srt", ".vtt", ".ctm"}


def recording_name(path: Path) -> str | None:
    """Return the casefolded name or stem of the recording that a label file belongs to, or None for another file."""
    return _RAVEN_ENDING.sub("", casefold(path.stem)) if path.suffix.lower() in SUFFIXES else None


class LabelFileSearch:
    """Reads the label files of some recordings.

    Attributes:
        notes: On how the files were read.
        used: The files that were read as marks.
    """

    def __init__(self, recordings: Collection[Path], named_files: Collection[str], tier: str | None) -> None:
        self.notes: list[str] = []
        self.used: set[Path] = set()
        self._recordings = recordings
        self._tier = tier

        folders = {path.parent for path in recordings}
        self._files = sorted(file for folder in folders for file in folder.glob("[!.]*"))
        self._by_recording: dict[tuple[Path, str | None], list[Path]] = {}
        for file in self._files:
            self._by_recording.setdefault((file.parent, recording_name(file)), []).append(file)

        # Where a classifier calls the infant KCHI, its CHI is another child, even in a file that has no KCHI.
        rttm_files = {path for path in [*self._files, *map(Path, named_files)] if path.suffix.lower() == ".rttm"}
        has_key_child = any(path.is_file() and KEY_CHILD in read_text(path) for path in rttm_files)
        self._rttm_tier = tier or (KEY_CHILD if has_key_child else None)

    def find_marks(self, audio: Path, named_file: str) -> list[Mark] | None:
        """Return the marks in the named label file, or else in the one beside the audio, or None if there is none."""
        if named_file:
            marks = self._read(Path(named_file), audio, is_named=True)
            if marks is None:
                raise InputError(
                    f"{named_file} is no label file that can be read. Give it a header with `start`, `end` and `label`."
                )
            return marks

        files = [
            file
            for name in dict.fromkeys([audio.name, audio.stem])
            for file in self._by_recording.get((audio.parent, casefold(name)), [])
        ]
        first = [file for file in files if _CORRECTED_BY_EAR.fullmatch(file.name)]
        by_full_name = [file for file in first if recording_name(file) == casefold(audio.name)]
        marks = self._read_agreeing(by_full_name or first, audio)
        if marks is None:
            marks = self._read_agreeing([file for file in files if file not in first], audio)
        return marks

    def describe_unused(self) -> list[str]:
        """Return a note that names the files that may hold marks and are not `used`, or no note if there are none."""
        stems = {(path.parent, casefold(path.stem)) for path in self._recordings}
        other_stems = {
            (file.parent, casefold(file.stem)) for file in self._files if file.suffix.lower() in AUDIO_SUFFIXES
        }
        other_stems -= stems

        unused = []
        for file in self._files:
            if file in self.used or file.suffix.lower() not in _MAY_HOLD_MARKS:
                continue
            name = casefold(file.name)
            beginnings = [(file.parent, name[: gap.start()]) for gap in re.finditer(r"[\W_]", name)]
            is_of_another_recording = not other_stems.isdisjoint(beginnings)
            if not is_of_another_recording and (not stems.isdisjoint(beginnings) or _HOLDS_MARKS.fullmatch(name)):
                unused.append(file.name)
        if not unused:
            return []
        return [
            f"No marks were taken from {count_noun(len(unused), 'file')} beside the recordings: {abbreviate(unused)}. "
            "If they hold marks, name them in a manifest's `label_file` column, or choose a tier with --tier."
        ]

    def _read_agreeing(self, files: list[Path], audio: Path) -> list[Mark] | None:
        """An export may lie beside the file that it came from, so several files are fine if they agree."""
        marks_by_file: dict[str, list[Mark]] = {}
        for path in files:
            marks = self._read(path, audio, is_named=False)
            if marks is not None:
                marks_by_file[path.name] = marks
        if len(set(map(frozenset, marks_by_file.values()))) > 1:
            raise InputError(
                f"{audio} has several label files beside it, which differ: {abbreviate(marks_by_file)}. "
                "Name the right one in a manifest's `label_file` column."
            )
        return next(iter(marks_by_file.values()), None)

    def _read(self, path: Path, audio: Path, is_named: bool) -> list[Mark] | None:
        self.used.add(path)  # one that is refused is named by its refusal
        tier = self._rttm_tier if path.suffix.lower() == ".rttm" else self._tier
        marks = read_marks(path, tier, audio, self.notes, needs_header=not is_named and path.suffix.lower() == ".csv")
        if marks is None:
            self.used.remove(path)
        return marks
