"""Works out which recordings are one subject's, from all that lists recordings: a corpus, its past versions and runs.

An id means something only in its corpus. A recording is the same infant's wherever its sound turns up.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pandas as pd

from cry_experiments.data.annotations import read_subjects
from cry_experiments.data.erasure import SHORT_DIGEST, Names, is_digest_column, is_ordinary
from cry_experiments.data.groups import subject_key
from cry_experiments.data.manifest import file_of
from cry_experiments.data.tables import SUFFIXES
from cry_experiments.data.tables.columns import find_role
from feature_store.errors import InputError


class Entry(NamedTuple):
    """One fact about a recording. What isn't known is "". The `digest` is of its file or of its sound."""

    name: str
    path: str
    subject: str
    digest: str


@dataclass(eq=False)
class Listing:
    """The recordings of one version of a corpus, and its classes. `place` is where it lay, or "" if that is unknown."""

    place: str
    entries: set[Entry] = field(default_factory=set)
    labels: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        path = Path(self.place)
        if path.stem.lower() == "manifest" and path.suffix.lower() in SUFFIXES:
            self.place = str(path.parent)

    def add_table(self, table: pd.DataFrame) -> None:
        """Add what a table says about recordings, if anything."""
        subject_columns = [name for name in table if find_role(str(name), "") == "subject"]
        name_columns = [name for name in ("clip", "file", "path") if name in table]
        if "reason" in table or not subject_columns + name_columns:  # what was left out was not used
            return
        digest_columns = [name for name in table if is_digest_column(str(name))]
        used = dict.fromkeys(
            [*subject_columns, *name_columns, *digest_columns, *table.filter(["group", "part", "label"])]
        )
        table = table[list(used)].astype(str).fillna("").drop_duplicates()
        blank = pd.Series("", table.index)
        subjects = table[subject_columns[0]].str.removeprefix("'") if subject_columns else blank
        names = table[name_columns[0]].map(file_of) if name_columns else blank
        paths = table.get("path", names)
        paths = paths.map({name: self._locate(name) for name in set(paths)})

        for digests in [table[name].str.extract("^([0-9a-f]{64})")[0].fillna("") for name in digest_columns] or [blank]:
            self.entries.update(map(Entry, names, paths, subjects, digests))
        self.labels.update(table.get("label", ()))
        if "group" in table and "part" in table:  # in predictions, a group is named after one of its recordings
            for group, members in subjects.groupby(table["group"]):
                if members.nunique() == 1 and re.fullmatch(f"[0-9a-f]{{{SHORT_DIGEST}}}", str(group)):
                    self.entries.add(Entry("", "", members.iloc[0], str(group)))

    def add_training_audio(self, predictions: pd.DataFrame, audio: Sequence[str]) -> None:
        """Add the digests of a model's training clips, for a run that logged no digests of its own.

        Its predictions have those clips in the order of their digests. The groups' names show whether the two match.
        """
        rows = predictions[predictions["part"].isin(["train", "validation"])]
        if len(rows) != len(audio) or "group" not in rows:
            return
        rows = rows.assign(audio=sorted(audio))
        if rows["audio"].groupby(rows["group"]).transform("min").str[:SHORT_DIGEST].eq(rows["group"]).all():
            self.add_table(rows)

    def _locate(self, name: str) -> str:
        if not name or not (self.place or Path(name).is_absolute()):
            return ""
        place = Path(self.place)
        return os.path.realpath((place.parent if place.suffix.lower() in SUFFIXES else place) / name)


class SubjectSearch:
    """Finds one subject of a corpus in other listings.

    Attributes:
        digests: The digests of the files and sounds that are the subject's alone.
        shared: The names of its recordings that another subject has too, and that are therefore kept.
        unlisted: The digests of the stored sounds that nothing lists, which could be anyone's.
        namesakes: The places of other corpora that have a subject of the same id.
    """

    def __init__(
        self, subject: str, pattern: str | None, today: Listing, listings: Sequence[Listing], sounds: Mapping[str, str]
    ) -> None:
        """`today` is the corpus as it is now. `sounds` has the digest of each stored file's sound, by the file's."""
        self._subject = subject
        self._key = subject_key(subject)
        self._sounds = {**sounds, **{sound[:SHORT_DIGEST]: sound for sound in sounds.values()}}
        self._listings = [today, *listings]
        _fill_in_digests(self._listings)
        self._versions = self._find_versions(today, listings, pattern)

        entries = {entry for version in self._versions for entry in version.entries if self._has_id(entry)}
        self._paths = {entry.path for entry in entries} - {""}

        others = self._find_sharers(today)
        other_sounds = self._list_sounds(others)
        self.digests = {entry.digest for entry in entries if len(entry.digest) > SHORT_DIGEST} | self._list_sounds(
            entries
        )
        self.digests -= {"", *other_sounds, *(entry.digest for entry in others)}
        self._prefixes = {digest[:SHORT_DIGEST] for digest in self.digests}
        self._entries = entries

        self.shared = {entry.name for entry in entries if self._sound(entry) in other_sounds} - {""}
        listed = self._list_sounds(entry for listing in self._listings for entry in listing.entries)
        self.unlisted = set(sounds.values()) - listed
        self.namesakes = {
            listing.place
            for listing in listings
            if listing.place and any(map(self._has_id, listing.entries)) and not any(map(self._is_its, listing.entries))
        } - {version.place for version in self._versions}

    @property
    def known_subjects(self) -> set[str]:
        """The ids of all subjects that the corpus has or had."""
        return {entry.subject for version in self._versions for entry in version.entries} - {""}

    def find_names(self, listing: Listing) -> Names | None:
        """Return what the subject is called in a listing, or None if that has nothing to do with the subject."""
        if not listing.entries:  # as of a run that was killed
            nearby = [other for other in self._listings if other.entries and other.place == listing.place != ""]
            found = [names for names in map(self.find_names, nearby) if names]
            if found:
                return replace(join_names(found), has_rows=False)

        is_version = listing in self._versions and not self._has_id_for_another(listing)
        entries = {entry for entry in listing.entries if self._is_its(entry)}
        # Another id is the subject's if all of its known recordings are, as in a copy of the corpus with pseudonyms.
        its_files = {(entry.name, entry.path) for entry in entries if entry.name}
        rest = {entry for entry in listing.entries - entries if (entry.name, entry.path) not in its_files}
        ids = {entry.subject for entry in entries} - {"", *(entry.subject for entry in rest if entry.digest)}
        if is_version:
            ids |= {self._subject, *(entry.subject for entry in self._entries)}
        if not ids and not entries:
            return None

        entries |= {entry for entry in listing.entries if entry.subject in ids}
        others = rest - entries
        named = entries | self._entries if is_version else entries
        other_files = _list_file_names(others)
        names = Names(
            ids=frozenset(ids),
            ordinary_ids=frozenset(filter(is_ordinary, ids)) | (ids & listing.labels),
            files=frozenset(_list_file_names(named) - other_files),
            digests=frozenset(self.digests),
            has_rows=bool(entries),
        )
        other_names = other_files | {entry.subject for entry in others}
        if others:
            other_names |= {listing.place, Path(listing.place).name}
        return replace(names, kept=frozenset(filter(names.occur_in, other_names)))

    def _find_versions(self, today: Listing, listings: Sequence[Listing], pattern: str | None) -> list[Listing]:
        """Return the listings of the same corpus, in which an id means the same infant."""
        here = [listing for listing in listings if listing.place == today.place and self._may_be_same(listing, today)]
        if pattern:
            for listing in [today, *here]:
                _apply_pattern(listing, pattern)
        known = {entry for listing in [today, *here] for entry in listing.entries}
        return [
            today,
            *here,
            *(listing for listing in listings if listing not in here and self._agrees(listing, known)),
        ]

    def _may_be_same(self, listing: Listing, today: Listing) -> bool:
        """Return False if another corpus lay in the same place, as `/data` does on each machine of a lab."""
        marks = [
            {mark for entry in each.entries for mark in (entry.name, self._sound(entry))} - {""}
            for each in (listing, today)
        ]
        has_others = [not all(map(self._has_id, each.entries)) for each in (listing, today)]
        return bool(marks[0] & marks[1]) or not all(has_others)

    def _agrees(self, listing: Listing, known: set[Entry]) -> bool:
        """Return whether a listing from elsewhere has mostly the known recordings, under the same ids."""
        by_sound = bool(listing.place) or any(entry.digest for entry in listing.entries)

        def list_pairs(entries: Iterable[Entry]) -> set[tuple[str, str]]:
            pairs = {(entry.subject, self._sound(entry) if by_sound else entry.name) for entry in entries}
            return {(subject_key(subject), mark) for subject, mark in pairs if subject and mark}

        theirs = list_pairs(listing.entries)
        ours = list_pairs(known)
        their_marks, our_marks = ({mark for key, mark in pairs if key == self._key} for pairs in (theirs, ours))
        if their_marks and our_marks and not their_marks & our_marks:
            return False
        return 2 * len(theirs & ours) > min(len(theirs), len(ours))

    def _find_sharers(self, today: Listing) -> list[Entry]:
        """Return the entries of other subjects: all of today's, and any for a sound that was listed for both."""
        others = []
        for version in self._versions:
            its_sounds = self._list_sounds(filter(self._has_id, version.entries))
            for entry in version.entries:
                if entry.subject and not self._has_id(entry) and (version is today or self._sound(entry) in its_sounds):
                    others.append(entry)
        return others

    def _has_id(self, entry: Entry) -> bool:
        return subject_key(entry.subject) == self._key

    def _has_id_for_another(self, listing: Listing) -> bool:
        """Return whether a version of the corpus gave the id to an infant who has another id today."""
        entries = [entry for entry in listing.entries if entry.digest and self._has_id(entry)]
        if not entries or not self.digests or any(map(self._is_its, entries)):
            return False
        others = [entry for entry in listing.entries if entry.subject and not self._has_id(entry)]
        return self._list_sounds(entries).isdisjoint(self._list_sounds(others))  # else it was listed twice

    def _is_its(self, entry: Entry) -> bool:
        """Return whether an entry is of a recording that is the subject's alone."""
        if entry.digest:
            return not self._prefixes.isdisjoint([entry.digest[:SHORT_DIGEST], self._sound(entry)[:SHORT_DIGEST]])
        return not entry.subject and entry.path in self._paths

    def _sound(self, entry: Entry) -> str:
        return self._sounds.get(entry.digest, entry.digest)

    def _list_sounds(self, entries: Iterable[Entry]) -> set[str]:
        return set(map(self._sound, entries)) - {""}


def join_names(found: Iterable[Names]) -> Names:
    """Return all that the subject is called in several listings."""
    joined = Names()
    for names in found:
        joined |= names
    return joined


def _fill_in_digests(listings: Sequence[Listing]) -> None:
    """Give a recording without a digest those that were seen at its path, unless they were another subject's."""
    seen = defaultdict(set)
    for listing in listings:
        for entry in listing.entries:
            if entry.path and entry.digest:
                seen[entry.path].add((subject_key(entry.subject), entry.digest))

    for listing in listings:
        has_digest = {entry.name for entry in listing.entries if entry.digest}
        for entry in [entry for entry in listing.entries if not entry.digest and entry.name not in has_digest]:
            key = subject_key(entry.subject)
            digests = [digest for other, digest in seen.get(entry.path, ()) if other == key or "" in (other, key)]
            listing.entries.update(entry._replace(digest=digest) for digest in digests)


def _apply_pattern(listing: Listing, pattern: str) -> None:
    """Take the subjects from the names, if the listing has none and the pattern fits."""
    if not listing.entries or any(entry.subject for entry in listing.entries):
        return
    entries = [entry for entry in listing.entries if entry.name]
    with suppress(InputError):
        subjects = read_subjects(pd.DataFrame({"clip": [entry.name for entry in entries]}), pattern)
        listing.entries = {entry._replace(subject=subject) for entry, subject in zip(entries, subjects, strict=True)}


def _list_file_names(entries: Iterable[Entry]) -> set[str]:
    return {name for entry in entries for name in (entry.name, entry.path, PurePosixPath(entry.name).name)} - {""}
