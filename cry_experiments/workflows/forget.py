"""`cry forget`: lists all that is stored of one infant, and erases it once that is confirmed."""

import shutil
import sqlite3
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path

import optuna
from filelock import FileLock, Timeout
from pydantic import TypeAdapter
from rich.prompt import Confirm
from sqlalchemy import make_url

from cry_experiments.common.paths import (
    checkpoints_folder,
    copies_folder,
    home,
    list_stored,
    open_feature_store,
    remove_abandoned_scratch,
)
from cry_experiments.common.progress import say
from cry_experiments.common.text import abbreviate, clean_text, count_noun, hide_passwords, is_blank
from cry_experiments.common.waiting import hold_file_lock, with_retries
from cry_experiments.config import Config
from cry_experiments.data.annotations import read_subjects
from cry_experiments.data.groups import subject_key
from cry_experiments.data.sources import locate
from cry_experiments.data.subject_lists import add_digests, list_files, read_subject_lists, subject_lists_folder
from cry_experiments.data.subject_search import Listing, SubjectSearch, join_names
from cry_experiments.reports.terminal import Headline, Summary, print_summary
from cry_experiments.tracking.client import STORE, find_local_database
from cry_experiments.tracking.erasing import StoreErasure
from cry_experiments.tracking.traces import StoreInventory, Traces
from cry_experiments.tuning.studies import find_studies
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.sweep import locate_studies
from feature_store.errors import InputError, require_format, unknown_name_error
from feature_store.maintenance import count_rows, list_sounds, remove_rows
from feature_store.runtime.files import atomic_write, short_digest

_TRACES_FILE = "traces.json"
_NAMES_SHOWN = 12


@dataclass(frozen=True)
class Forgetting(Result):
    """What is stored of a subject, and whether it has been erased. It is the receipt, which is kept nowhere else.

    Attributes:
        erased: Whether all that was found is gone. Without a confirmation it isn't.
        time: When this was so.
        found: A description of each kind of thing that was found.
        runs_to_repeat: The names of the runs that lose rows or their model, by their ids.
        out_of_reach: What this command can't erase, or leaves on purpose.
    """

    subject: str
    corpus: str
    erased: bool
    time: str
    found: dict[str, str]
    runs_to_repeat: dict[str, str]
    out_of_reach: list[str]
    stores: str = field(repr=False)

    @property
    def exit_status(self) -> int:
        """1 if anything was found and not erased."""
        return 0 if self.erased else 1

    def summary(self) -> Summary:
        if not self.found:
            yield Headline(f"Nothing was found of {self.subject} of {self.corpus}.")
        elif self.erased:
            yield Headline(f"Receipt: {self.subject} of {self.corpus} was forgotten at {self.time}.")
        else:
            yield Headline(f"This is stored of {self.subject} of {self.corpus}.")
        yield from self.details()
        if not self.erased:
            yield "\nNothing was deleted. To delete all of this, add --yes."

    def details(self) -> Iterator[str]:
        """Yield the lines that the list and the receipt share."""
        yield f"Searched: {self.stores}."
        yield from (f"  {kind}: {description}" for kind, description in self.found.items())
        if self.runs_to_repeat:
            yield "\nRuns to repeat, on the corpus without this subject:"
            yield from (f"  {run_id}  {name}" for run_id, name in self.runs_to_repeat.items())
        yield "\nOut of reach, or left as it is:"
        yield from (f"  - {note}" for note in self.out_of_reach)


def forget(subject: str, config: Config, yes: bool) -> Forgetting:
    """List what is stored of a subject of a corpus. Erase it with `yes`, or if the user agrees at a terminal."""
    if is_blank(subject):
        raise InputError(f"'{subject}' stands for an unknown subject. Give an infant's id.")
    erasure = _Erasure(clean_text(subject), config)
    listed = erasure.describe()
    if not listed.found:
        erasure.require_known_subject()
        shutil.rmtree(erasure.journal, ignore_errors=True)
        return replace(listed, erased=True, out_of_reach=[*erasure.suggest_similar_ids(), *listed.out_of_reach])

    lines = [f"To be erased of {listed.subject} of {listed.corpus}:", *listed.details(), ""]
    if yes:
        say("\n".join(lines))
    elif not _confirm(lines):
        return listed
    erasure.carry_out()
    return replace(listed, erased=True, time=_now())


class _Erasure:
    """All that is stored of one subject. Making one changes nothing."""

    def __init__(self, subject: str, config: Config) -> None:
        self._subject = subject
        self._source = locate(config.data, must_exist=False)
        self._notes: list[str] = []
        self._inventory = StoreInventory()
        self._lists = read_subject_lists()
        features = open_feature_store().root

        today = self._read_corpus(config)
        by_list = {path.name: Listing(files.attrs["corpus"]) for path, files in self._lists.items()}
        for path, files in self._lists.items():
            by_list[path.name].add_table(files)
        listings = [*by_list.values(), *set(self._inventory.listings.values())]
        self._search = SubjectSearch(subject, config.subject_pattern, today, listings, list_sounds(features))

        self._traces = self._inventory.find_traces(self._search)
        for name, listing in by_list.items():
            names = self._search.find_names(listing)
            if names and names.has_rows:
                self._traces.lists[name] = names
        self.journal = home() / "forgetting" / short_digest([subject_key(subject), today.place])
        self._is_resumed = (self.journal / _TRACES_FILE).exists()
        if self._is_resumed:
            earlier = TypeAdapter(Traces).validate_json((self.journal / _TRACES_FILE).read_bytes())
            require_format(str(self.journal), earlier.format_version, Traces.format_version)
            self._traces.add(earlier)

        self._store = StoreErasure(self._inventory, self._traces)
        self._rows = {folder: count_rows(folder, self._traces.digests) for folder in sorted(features.glob("*/"))}
        self._studies_url = locate_studies()[0]
        self._studies = self._find_studies()

    def describe(self) -> Forgetting:
        inventory = self._inventory
        changed = self._traces.runs_with_rows | set(self._traces.models.values())
        return Forgetting(
            subject=self._subject,
            corpus=str(self._source.path),
            erased=False,
            time=_now(),
            found=self._describe_findings(),
            runs_to_repeat={
                run_id: self._traces.runs[run_id].redact(run.info.run_name)
                for run_id, run in reversed(inventory.runs.items())
                if run_id in changed - self._traces.deleted_runs and inventory.is_a_command(run_id)
            },
            out_of_reach=[*self._notes, *self._describe_what_stays(), *self._describe_other_places()],
            stores=f"{home()}, and the tracking store {hide_passwords(inventory.client.tracking_uri)}",
        )

    def require_known_subject(self) -> None:
        """Refuse an id that looks misspelt. Where a subject has been forgotten before, it may be that one."""
        known = self._search.known_subjects
        was_forgotten = self.journal.exists() or any(tags.forgotten for tags in self._inventory.tags.values())
        if was_forgotten or subject_key(self._subject) in map(subject_key, known):
            return
        problem = f"Nothing was found of '{self._subject}' of {self._source.path}."
        if known:
            problem += f" {unknown_name_error('subject', self._subject, known)}"
        hints = [
            "If the ids are in the files' names, add --subject-pattern.",
            *self._notes,
            *self._describe_what_stays(),
        ]
        raise InputError("\n".join([problem, *hints]))

    def suggest_similar_ids(self) -> Iterator[str]:
        """Yield a note if ids like this one are known, as it may be a typo and not an id that was forgotten before."""
        others = [name for name in self._search.known_subjects if subject_key(name) != subject_key(self._subject)]
        similar = get_close_matches(self._subject, others)
        if similar:
            yield f"Check the spelling. These subjects are still stored: {', '.join(similar)}."

    def carry_out(self) -> None:
        """Erase it all. The journal says what is left to do after a kill, so it is written first and deleted last."""
        checkpoints = self._find_checkpoints()
        for folder in checkpoints:
            try:
                with FileLock(folder.with_suffix(".lock"), timeout=0):
                    pass
            except Timeout:
                raise InputError(f"A run that may learn from the subject is using {folder}. Stop it first.") from None

        with hold_file_lock(FileLock(home() / "forgetting.lock"), "the right to erase"):
            with atomic_write(self.journal / _TRACES_FILE) as temporary:
                temporary.write_bytes(TypeAdapter(Traces).dump_json(self._traces))
            self._store.carry_out()
            for name in self._studies:
                optuna.delete_study(study_name=name, storage=self._studies_url)
            for folder in checkpoints:
                shutil.rmtree(folder)
            for path in list_stored(copies_folder()):
                path.unlink()
            for root in [Path(tempfile.gettempdir()), *home().glob("scratch/*/")]:
                remove_abandoned_scratch(root)
            for folder in self._rows:
                remove_rows(folder, self._traces.digests)
            self._erase_lists()
            for database in filter(None, [find_local_database(), self._find_studies_file()]):
                with_retries(_vacuum, STORE)(database)
            shutil.rmtree(self.journal)

    def _read_corpus(self, config: Config) -> Listing:
        """Return the recordings that the corpus has now."""
        source = self._source
        today = Listing(str(source.path))
        if source.frame is None and not source.path.exists():
            self._notes.append(f"{source.path} doesn't exist, so this goes by what was stored of it.")
            return today
        try:
            manifest = source.read(None, config.subject)
        except InputError as error:
            self._notes.append(f"The corpus can't be read, so this goes by what was stored of it. {error}")
            return today

        clips = manifest.clips.assign(subject=read_subjects(manifest.clips, config.subject_pattern))
        if manifest.kind == "audio":
            today.add_table(add_digests(list_files(replace(manifest, clips=clips))))
        else:
            today.add_table(clips.filter(["clip", "subject", "audio_sha256"]))
        remaining = clips["clip"][clips["subject"].map(subject_key) == subject_key(self._subject)].nunique()
        if remaining:
            self._notes.append(
                f"Your corpus still lists {count_noun(remaining, 'recording')} of this subject. "
                "Remove them yourself, or the next run stores them again."
            )
        return today

    def _find_studies_file(self) -> Path | None:
        if not self._studies_url.startswith("sqlite:"):
            return None
        path = Path(make_url(self._studies_url).database or "")
        return path if path.is_file() else None

    def _find_studies(self) -> list[str]:
        run_ids = self._traces.runs_with_rows & self._inventory.runs.keys()
        if not run_ids or (self._studies_url.startswith("sqlite:") and not self._find_studies_file()):
            return []
        return find_studies(
            self._studies_url, run_ids, {self._inventory.tags[run_id].corpus for run_id in run_ids} - {""}
        )

    def _find_checkpoints(self) -> list[Path]:
        """Return all checkpoints but those of runs that are known to be on other corpora."""
        others = self._inventory.runs.keys() - self._traces.runs.keys()
        folders = []
        for folder in list_stored(checkpoints_folder(), "*/"):
            owner_file = folder / "run"
            if not owner_file.exists() or owner_file.read_text(encoding="utf-8") not in others:
                folders.append(folder)
        return folders

    def _erase_lists(self) -> None:
        for path, files in self._lists.items():
            if path.name not in self._traces.lists:
                continue
            names = self._traces.lists[path.name]
            rest = names.erase_rows(files)
            rest.attrs = files.attrs | {"corpus": names.redact(files.attrs["corpus"])}
            # Under its old name it would pass for the list of a corpus that still has the subject.
            new_path = path.with_stem(short_digest([rest.attrs, rest.to_numpy().tolist()]))
            if len(rest):
                with atomic_write(new_path) as temporary:
                    rest.to_parquet(temporary, index=False)
            if path != new_path:
                path.unlink()
        for path in set(list_stored(subject_lists_folder())) - read_subject_lists().keys():  # damaged, or unfinished
            path.unlink()

    def _describe_findings(self) -> dict[str, str]:
        store = self._store
        rows = Counter[str]()
        for folder, count in self._rows.items():
            rows[folder.name.rpartition("-")[0]] += count
        versions = [
            f"{version.name} version {version.version}{''.join(f' @{alias}' for alias in version.aliases)}"
            for version in store.versions
        ]
        edited_runs = {str(edit.row["run_uuid"]) for edit in store.edits if "run_uuid" in edit.row}
        found = {
            "Rows of features, with altered copies": _format_counts(+rows),
            "Runs' files that lose its rows or names": _count_names(store.cleaned.values()),
            "Runs' files that can't be cleaned, and go": _count_names(store.deleted.values()),
            "Runs whose tags, params or description change": _list([run_id[:8] for run_id in sorted(edited_runs)]),
            "Models that learnt from it": _list([model.name for model in store.models]),
            "Their registered versions, with any aliases": ", ".join(versions),
            "Studies": ", ".join(self._studies),
            "Lists of whose recordings were read": _list(sorted(self._traces.lists)),
        }
        if self._is_resumed:
            found["An interrupted `cry forget`"] = "it goes on, and what it had erased is not listed again"
        if not any(found.values()):
            return {}
        found["Checkpoints that may hold it"] = _list([folder.name for folder in self._find_checkpoints()])
        found["Caches that may hold it"] = "remembered searches for copies, and abandoned scratch folders"
        return {kind: description for kind, description in found.items() if description}

    def _describe_what_stays(self) -> Iterator[str]:
        search = self._search
        if not self._inventory.runs:
            yield (
                "This tracking store has no runs, so no run or model was searched. If you have trained on this "
                "corpus, repeat this command in the folder with mlflow.db, or set MLFLOW_TRACKING_URI."
            )
        if search.shared:
            yield f"Another subject has these recordings too, so their features stay: {_list(sorted(search.shared))}."
        if search.unlisted:
            yield (
                f"The feature store has {count_noun(len(search.unlisted), 'recording')} of which nothing says whose "
                "they are, as from release 0.3.0. `cry store compact --unused-days 0` removes all features."
            )
        if search.namesakes:
            yield f"In these corpora the same id is taken for another infant: {_list(sorted(search.namesakes))}."
        if join_names(self._traces.runs.values()).ordinary_ids:
            yield "The id is also a number or a word. In notes it is replaced only after 'subject', 'infant' or 'baby'."

        inventory = self._inventory
        running = [run_id for run_id, run in inventory.runs.items() if run.info.status == "RUNNING"]
        running = sorted(self._traces.runs.keys() & running)
        if running:
            yield f"These runs may be under way: {_list(running)}. If so, repeat this command once they have ended."
        if inventory.unreadable:
            yield f"These runs' files can't be read from here, and were not searched: {_list(inventory.unreadable)}."
        if self._traces.runs_with_rows:
            yield "Scores and other figures over all clips stay as they were logged."

    def _describe_other_places(self) -> Iterator[str]:
        store = self._store
        if store.edits_for_keeper:
            statements = "".join(f"\n      {sql}" for sql in dict.fromkeys(edit.sql for edit in store.edits_for_keeper))
            yield f"The server's API can't change these cells. Its keeper must run this in its database:{statements}"
        if store.is_remote and store.models:
            yield "The server keeps deleted models' names and params until its keeper runs `mlflow gc`. Their files go."
        if not find_local_database() or not self._studies_url.startswith("sqlite:"):
            yield (
                "A database server keeps changed rows on its disk until its keeper runs VACUUM FULL, and in its "
                "write-ahead log until that is reused. A bucket may keep old versions of files."
            )
        yield "Other tracking stores, and the CRY_HOME of other users and machines. Run this command there too."
        yield (
            "Your recordings and labels; exported folders, tables and papers; models and detectors that were "
            "downloaded, or that a running server has loaded; logs; and backups."
        )


def _confirm(lines: list[str]) -> bool:
    """Show the list and ask, if there is a terminal to ask at."""
    if sys.stdin is None or not sys.stdin.isatty():
        return False
    print_summary(lines)
    with suppress(EOFError):
        return Confirm.ask("Delete all of this? It can't be undone.", default=False)
    return False


def _vacuum(database: Path) -> None:
    """Write a SQLite file anew, because its free pages and its log still hold what was deleted."""
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("VACUUM")
        is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_busy:
        raise InputError(f"Another program is reading {database}. Close it, and repeat this command.")


def _count_names(files_by_run: Iterable[list[str]]) -> str:
    return _format_counts(Counter(name for names in files_by_run for name in names))


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.most_common())


def _list(names: list[str]) -> str:
    return abbreviate(names, _NAMES_SHOWN)


def _now() -> str:
    return datetime.now().astimezone().isoformat(" ", "seconds")
