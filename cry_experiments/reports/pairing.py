"""Pairs runs on different versions of a corpus: on the clips that each of them held out, by the newest run's labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, sorted_names
from cry_experiments.config import Segmentation
from cry_experiments.data.changes import Changes
from cry_experiments.data.groups import recording_digests, subject_key
from cry_experiments.data.labels import UNIT, Unit, label_keys
from cry_experiments.data.manifest import file_of
from cry_experiments.evaluation.intervals import FEW_SUBJECTS
from cry_experiments.evaluation.predictions import classes_of, part_of
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.subjects import score_by_unit
from cry_experiments.evaluation.task import pool_predictions
from cry_experiments.reports.run_record import RunRecord

MIN_SHARE = 0.5
"""A run is fairly represented only by at least this share of what it was scored on."""
_MIN_SUBJECTS_PER_CLASS = 2
_TRUTH = ["label", "subject", "group", "outer_group"]
"""The columns of the predictions that come from the newest run, whichever run answered."""


@dataclass(frozen=True)
class Pairing:
    """Runs whose corpora differ, scored again on what they share.

    A clip is known by the digest of its audio, or of its row in a table. Only cross-validated answers count, so no fit
    is scored on what it learnt, and no test part has a say. Ask `find_obstacle` before `scores`.
    """

    runs: Sequence[RunRecord]

    @property
    def newest(self) -> RunRecord:
        """The run whose labels and subjects are today's."""
        return max(self.runs, key=lambda run: run.corpus_recency)

    @cached_property
    def by_name(self) -> bool:
        """Whether clips must be known by their names, because a run logged no manifest."""
        return any(run.manifest is None for run in self.runs)

    @cached_property
    def by_recording(self) -> bool:
        """Whether the runs cut their recordings differently, so that only whole recordings can be paired."""
        tables = list(self._clips.values())
        if all(clips["key"].equals(clips["recording"]) for clips in tables):
            return False
        cuts = {tuple(run.params.get(name) for name in Segmentation.names()) for run in self.runs if run.takes_audio}
        if len(cuts) > 1:
            return True

        # The same options cut differently where the corpus has been marked anew.
        recordings = _intersect([clips["recording"] for clips in tables])
        keys = _intersect([clips["key"] for clips in tables])
        of_shared_recordings = [clips[clips["recording"].isin(recordings)] for clips in tables]
        return any(clips["key"].isin(keys).mean() < MIN_SHARE for clips in of_shared_recordings)

    @property
    def noun(self) -> str:
        """What is paired."""
        return "recording" if self.by_recording else "clip"

    @property
    def unit(self) -> Unit:
        """What today's label belongs to, and so what the scores count."""
        return self.newest.unit

    def find_obstacle(self, reference: RunRecord | None = None) -> str | None:
        """Return why the runs can't be paired, or None. They must share `MIN_SHARE` of what a `reference` scored."""
        for one, other in combinations(self.runs, 2):
            obstacle = _find_other_design(one, other)
            if obstacle:
                return obstacle

        shared = self._shared
        too_little = f"they share too little: {self.describe_shared()}"
        if shared["group"].nunique() < FEW_SUBJECTS:
            return f"{too_little}, where {FEW_SUBJECTS} subjects are needed"
        for name in self._scored_classes:
            if shared["group"][shared["label"] == name].nunique() < _MIN_SUBJECTS_PER_CLASS:
                return f"{too_little}, where the class '{name}' needs {_MIN_SUBJECTS_PER_CLASS} subjects"
        if reference and len(shared) < MIN_SHARE * self._count_scored(reference):
            return f"{too_little}, under half of the {self._count_scored(reference):,} that '{reference.name}' scored"
        return None

    def scores(self, run: RunRecord) -> Scores:
        """Return a run's scores on what all share, against today's labels."""
        answers = self._held_out[run.id]
        answers = answers[answers["paired"].isin(self._shared.index)]
        answers = answers.drop(columns=_TRUTH, errors="ignore").join(self._shared, on="paired")
        answers = self._respell_classes(answers)
        if self.by_recording and self.unit == "clip":
            answers = pool_predictions(answers, "paired")
        return score_by_unit(answers.assign(**{UNIT: self.unit}))

    def list_changes(self) -> pd.DataFrame:
        """Return a row for each change of the corpus `since` an earlier run."""
        tables = [self._changes_since(run).table.assign(since=run.id) for run in self._earlier_runs]
        return pd.concat(tables, ignore_index=True)

    def describe_shared(self) -> str:
        """Return what is paired, as in '250 held-out clips of 20 subjects'."""
        subjects = count_noun(self._shared["group"].nunique(), "subject")
        return f"{count_noun(len(self._shared), f'held-out {self.noun}')} of {subjects}"

    def notes(self) -> list[str]:
        """Return what has changed in the corpus, and what a reader must know of the pairing."""
        notes = []
        for run in self._earlier_runs:
            changes = self._changes_since(run).describe() or [f"no {self.noun} was added, removed or relabelled"]
            notes.append(f"From '{run.name}' to '{self.newest.name}': {'; '.join(changes)}.")
        if self.by_recording:
            notes.append("The runs cut the recordings differently, so they are paired on whole recordings.")
        if self.by_name:
            notes.append("A run of an earlier release logged no manifest, so clips are paired by name and subject.")

        in_every_corpus = _intersect([clips[self._paired_column] for clips in self._clips.values()])
        unpaired = len(in_every_corpus) - len(self._shared)
        if unpaired:
            several_labels = ", or it has several labels" if self.by_recording else ""
            notes.append(
                f"Not paired, although every run had them: {count_noun(unpaired, self.noun)}. Of each, some run has "
                f"no cross-validated answer by a fit that didn't know its subject{several_labels}."
            )
        return notes

    def _changes_since(self, run: RunRecord) -> Changes:
        """Return what was added, removed and relabelled between a run's corpus and the newest one's."""
        earlier, later = self._clips[run.id], self._clips[self.newest.id]
        if self.by_recording:
            return Changes(_list_recordings(earlier), _list_recordings(later), self.noun)
        return Changes(earlier.set_index("key"), later.set_index("key"))

    @property
    def _earlier_runs(self) -> list[RunRecord]:
        """The last run on each other corpus than the newest run's."""
        by_corpus = {run.tags.corpus: run for run in sorted(self.runs, key=lambda run: run.started)}
        return [run for corpus, run in by_corpus.items() if corpus != self.newest.tags.corpus]

    @property
    def _paired_column(self) -> str:
        return "recording" if self.by_recording else "key"

    @property
    def _scored_classes(self) -> list[str]:
        today = self._held_out[self.newest.id]
        return sorted_names(today["label"]) if classes_of(today) else []

    def _count_scored(self, run: RunRecord) -> int:
        return self._held_out[run.id]["paired"].nunique()

    @cached_property
    def _clips(self) -> dict[str, pd.DataFrame]:
        """By each run's id, its corpus's clips with the `key` that each is known by, and that of its `recording`."""
        return {run.id: _list_by_name(run) if self.by_name else _list_by_digest(run) for run in self.runs}

    @cached_property
    def _held_out(self) -> dict[str, pd.DataFrame]:
        """By each run's id, its cross-validated predictions with the key of the clip or recording that is `paired`."""
        tables = {}
        for run in self.runs:
            keys = self._clips[run.id].drop_duplicates("clip").set_index("clip")[["key", "recording"]]
            table = part_of(run.predictions, "cv").join(keys, on="clip", how="inner").drop_duplicates("key")
            tables[run.id] = table.assign(paired=table[self._paired_column])
        return tables

    @cached_property
    def _shared(self) -> pd.DataFrame:
        """Today's label and subject of each clip or recording that every run has answered fairly, by its key."""
        today = self._held_out[self.newest.id]
        today = today[today.groupby("paired")["label"].transform("nunique") == 1]
        keys = _intersect([self._list_fair_answers(run) for run in self.runs])
        return today[today["paired"].isin(keys)].drop_duplicates("paired").set_index("paired").filter(_TRUTH)

    def _list_fair_answers(self, run: RunRecord) -> pd.Series:
        """Return the keys of what a run answered, without any whose infant or audio is in doubt."""
        answers = self._held_out[run.id]
        if run.tags.split == "subject":
            # Where today's ids show that the run had one infant in several folds, its fits knew that infant.
            today = self._held_out[self.newest.id].drop_duplicates("recording").set_index("recording")
            folds = answers["fold"].groupby(answers["recording"].map(today["group"]), dropna=False)
            answers = answers[folds.transform("nunique") == 1]
        if run.manifest is None:
            # Equal names may be other audio. A group is named after a digest, so it vouches for its subject's clips.
            answers = answers[answers["group"].isin(_intersect([_list_group_names(other) for other in self.runs]))]
        return answers["paired"]

    def _respell_classes(self, answers: pd.DataFrame) -> pd.DataFrame:
        """Return the answers with the classes as the newest run spells them."""
        today = {casefold(name): name for name in classes_of(self.newest.predictions)}
        spelling = {name: today[casefold(name)] for name in classes_of(answers)}
        answers = answers.rename(columns={f"p_{old}": f"p_{new}" for old, new in spelling.items()})
        return answers.replace({"predicted": spelling, "positive": spelling}) if spelling else answers


def _find_other_design(one: RunRecord, other: RunRecord) -> str | None:
    """Return how two runs differ in what they predict or in what they hold out, or None."""
    if one.is_comparable_with(other):
        return None
    targets = [_describe_target(run) for run in (one, other)]
    if casefold(targets[0]) != casefold(targets[1]):
        return f"they predict other things: {targets[0]}, and {targets[1]}"
    splits = [run.params.get("group", run.tags.split) for run in (one, other)]
    if casefold(splits[0]) != casefold(splits[1]):
        return f"they have different folds: by {splits[0]}, and by {splits[1]}"
    if one.tags.corpus == other.tags.corpus:
        return "they have different folds"
    return None


def _describe_target(run: RunRecord) -> str:
    classes = sorted_names(classes_of(run.predictions))
    return f"`{run.params.get('label', 'label')}` as {abbreviate(classes, len(classes)) or 'a number'}"


def _list_by_digest(run: RunRecord) -> pd.DataFrame:
    assert run.manifest is not None
    digests = run.manifest["audio_sha256"]
    return run.manifest.assign(key=digests, recording=recording_digests(digests))


def _list_by_name(run: RunRecord) -> pd.DataFrame:
    """List the clips of a run's predictions. Folders count only where they must, as relabelling moves a file."""
    clips = run.predictions.drop_duplicates("clip")[["clip", "label", "subject"]]
    subjects = clips["subject"].map(subject_key) + "/"
    parts = clips["clip"].map(casefold).str.split("/")
    keys = subjects + parts.str[-1]
    for depth in range(2, max(map(len, parts)) + 1):
        keys = keys.mask(keys.duplicated(keep=False), subjects + parts.str[-depth:].str.join("/"))

    is_row_number = clips["clip"].str.contains(r"\brow \d+\)?$")  # in a changed table, that may be any other row
    keys = keys.mask(is_row_number, run.tags.corpus + keys)
    return clips.assign(key=keys, recording=keys.map(file_of))


def _list_group_names(run: RunRecord) -> pd.Series:
    """Return the names that a group of the run's recordings could have."""
    return run.predictions["group"] if run.manifest is None else run.manifest["audio_sha256"].str[:12]


def _list_recordings(clips: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each recording, with all of its labels in one text."""
    recordings = clips.groupby("recording", sort=False)
    labels = label_keys(clips["label"]).groupby(clips["recording"]).agg(lambda names: ", ".join(sorted(set(names))))
    first = recordings[["clip", "subject"]].first()
    return first.assign(clip=first["clip"].map(file_of), label=labels)


def _intersect(columns: Sequence[pd.Series]) -> set[str]:
    return set.intersection(*map(set, columns))
