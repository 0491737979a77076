"""`cry predict`: gives each recording, or each row of a table, a label and probabilities."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from cry_experiments.common.folders import atomic_folder, require_new_folder
from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import warn
from cry_experiments.common.text import format_csv, format_duration
from cry_experiments.config import Config
from cry_experiments.data.inputs import batch_manifests, find_subjects, read_inputs
from cry_experiments.data.manifest import Manifest, Skipped
from cry_experiments.evaluation.task import HOW_OFTEN_RIGHT, UNLIKE_TRAINING
from cry_experiments.pipeline.answers import Answers, answer_as_json, is_answered
from cry_experiments.pipeline.episodes import summarise_crying
from cry_experiments.pipeline.pipeline import UNSURE, VERDICT, Pipeline
from cry_experiments.reports.terminal import Summary
from cry_experiments.web.wording import Card, Wording
from cry_experiments.workflows.resources import (
    load_detector,
    make_workers,
    name_launcher_run,
    output_stems,
)
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.run_ids import resolve_model
from cry_experiments.workflows.stored_models import open_pipeline

_SINGLE_CLIPS_NOTE = (
    "This model's label belongs to the subject, and its verdict is for a subject's clips together. "
    "These answers are for single clips: add --by-subject."
)


def predict(
    model_uri: str,
    paths: list[Path | pd.DataFrame],
    config: Config,
    *,
    any_sound: bool,
    cries: bool,
    out: str | Path | None,
    by_subject: bool,
) -> "Predictions":
    """Open a stored model, and answer for each of the files, folders and tables."""
    name_launcher_run("predict")
    folder = require_new_folder(out) if out else None
    pipeline = open_pipeline(resolve_model(model_uri)).with_detector(load_detector(config))
    pipeline = pipeline.with_positive_class(config.positive, config.prevalence)

    is_cut = pipeline.spec.with_segmentation(config).segmentation.chosen or bool(config.tier)
    manifests, failures = read_inputs(paths, pipeline.spec.takes_audio, is_cut, by_subject, config.subject)
    subjects = find_subjects(manifests, config.subject_pattern) if by_subject else None
    answers = _answer_inputs(pipeline, manifests, failures, config, any_sound)

    notes = Wording(pipeline, Card()).warnings + answers.notes
    if cries and answers.cries is None:
        notes.append("--cries changes nothing here, as no recording was cut into episodes. See --segment cries.")
    if pipeline.predictor.subject_task and not by_subject:
        notes.append(_SINGLE_CLIPS_NOTE)
    for note in notes:
        warn(note)

    result = Predictions(
        table=answers.table,
        timeline=answers.timeline,
        notes=notes,
        cries=answers.cries,
        crying=answers.crying,
        folder=folder,
        checks_for_cry=bool(pipeline.cries),
        by_subject=None if subjects is None else _pool_by_subject(answers, subjects, pipeline),
        prevalence=config.prevalence,
    )
    if folder:
        with atomic_folder(folder) as unfinished:
            result.write(unfinished)
    return _with_cries_as_timeline(result) if cries else result


@dataclass(frozen=True)
class Predictions(Answers, Result):
    """A model's answers: `table` has one for each file, and `timeline` one for each episode or segment."""

    folder: Path | None = None
    """Where the tables and the pictures were written."""
    checks_for_cry: bool = field(default=False, repr=False)
    by_subject: pd.DataFrame | None = None
    """If it was asked for: `subject`, the number of its `recordings` with an answer, and their pooled answer."""
    prevalence: float | None = field(default=None, repr=False)

    @property
    def exit_status(self) -> int:
        """2 if no file got an answer."""
        return 0 if self.table["label"].notna().any() else 2

    @property
    def by_hour(self) -> pd.DataFrame:
        """For each hour of each recording with episodes: the seconds recorded, in episodes, and in cry units alone."""
        if not self.crying:
            return pd.DataFrame()
        hours = {file: crying.by_hour() for file, crying in self.crying.items()}
        return pd.concat(hours, names=["file"]).reset_index("file").reset_index(drop=True)

    def as_json(self) -> list[dict[str, Any]]:
        """Return what `--json` prints: an entry for each file or, if they were pooled, for each subject."""
        if self.by_subject is not None:
            return [answer_as_json(row) for row in self.by_subject.to_dict("records")]
        return self._file_entries()

    def as_csv(self) -> str:
        """Return what `--csv` prints: each file's segments and then its answer, or else each subject's answer."""
        if self.by_subject is not None:
            return format_csv(self.by_subject)
        tables = [self.table] if self.timeline is None else [self.timeline, self.table]
        by_file = pd.concat(tables, ignore_index=True).groupby("file", sort=False)
        return format_csv(pd.concat(rows for _, rows in by_file))

    def write(self, folder: Path) -> None:
        """Write the tables as CSV files, and a picture of each recording that was cut into episodes."""
        tables = {
            "answers": self.table,
            "timeline": self.timeline,
            "cries": self.cries,
            "by_subject": self.by_subject,
            "by_hour": self.by_hour if self.crying else None,
        }
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            if table is not None:
                (folder / f"{name}.csv").write_text(format_csv(table), encoding="utf-8")
        if self.crying:
            self._write_pictures(folder)

    def summary(self) -> Summary:
        yield self._format_files()
        yield from self._explain_answers()
        if self.by_subject is not None:
            yield self._format_subjects()
        for file, crying in self.crying.items():
            if crying.cries:
                yield from summarise_crying(file, crying)
        yield from self._suggest_options()

    def _file_entries(self) -> list[dict[str, Any]]:
        entries = []
        for row in self.table.to_dict("records"):
            error = row.pop("error")
            if pd.notna(error):
                entries.append({"file": row["file"], "label": None, "probabilities": None, "error": error})
            else:
                entries.append(answer_as_json(row) | self._time_entries(row["file"]))
        return entries

    def _time_entries(self, file: str) -> dict[str, Any]:
        """Return a file's timeline and its seconds of crying, as far as it has them."""
        entries: dict[str, Any] = {}
        if self.timeline is not None:
            entries["timeline"] = self.timeline_of(file)
        if file in self.crying:
            hours = self.crying[file].by_hour()
            entries |= hours.drop(columns="hour").sum().round(3).to_dict()
            entries["by_hour"] = hours.to_dict("records")
        return entries

    def _format_files(self) -> pd.DataFrame:
        rows = []
        for entry in self._file_entries():
            rows.append({"File": entry["file"]} | _format_answer(entry))
            for segment in entry.get("timeline", []):
                times = f"  {format_duration(segment['start'])} to {format_duration(segment['end'])}"
                rows.append({"File": times} | _format_answer(segment))
        return pd.DataFrame(rows).filter(["File", "Label", "How often right", "Probabilities"]).fillna("")

    def _format_subjects(self) -> pd.DataFrame:
        rows = [
            {"Subject": entry["subject"], "Recordings": entry["recordings"]} | _format_answer(entry)
            for entry in self.as_json()
        ]
        return pd.DataFrame(rows).fillna("")

    def _explain_answers(self) -> Summary:
        verdicts = self.table[VERDICT].dropna()
        if len(verdicts) and verdicts.iloc[0]:
            yield f"The model's verdict: {verdicts.iloc[0]}"
        if UNLIKE_TRAINING in self.table and self.table[UNLIKE_TRAINING].any():
            yield "No score holds for an input that is unlike the training data. `cry evaluate` says what differs."
        if HOW_OFTEN_RIGHT in self.table and self.table[HOW_OFTEN_RIGHT].notna().any():
            adjusted = f", at a prevalence of {self.prevalence:g}" if self.prevalence else ""
            yield f"How often right: the share of such answers that were right, on unseen subjects{adjusted}."

    def _suggest_options(self) -> Summary:
        if (self.table["label"].notna() & ~is_answered(self.table)).any() and self.checks_for_cry:
            yield "--any-sound gives an answer where no cry is found."
        if self.folder:
            pictures = ", and a picture of each recording that was cut" if self.crying else ""
            yield f"{self.folder} has the tables{pictures}."
        elif any(crying.cries for crying in self.crying.values()):
            yield "--out FOLDER writes a picture and the tables. --cries lists single cries in place of episodes."

    def _write_pictures(self, folder: Path) -> None:
        from cry_experiments.reports.recording_plots import plot_crying  # matplotlib is slow to import

        paths = {file: Path(file).resolve() for file in self.crying}
        stems = output_stems(list(paths.values()))
        for file, path in paths.items():
            picture = Path(f"{folder / stems[path]}.png")
            picture.parent.mkdir(parents=True, exist_ok=True)
            picture.write_bytes(plot_crying(path.name, self.crying[file], self.timeline_of(file)))


def _answer_inputs(
    pipeline: Pipeline, manifests: list[Manifest], failures: list[Skipped], config: Config, any_sound: bool
) -> Answers:
    """Predict each batch of the inputs, and join the answers. An input that couldn't be read gets its error."""
    store = open_feature_store(make_workers(config))
    batches = [
        pipeline.predict(manifest, store, config.segmentation, any_sound) for manifest in batch_manifests(manifests)
    ]

    tables = [batch.table for batch in batches]
    if failures:
        tables.append(pd.DataFrame(failures, columns=["file", "error"]))
    notes = [note for batch in batches for note in batch.notes]
    audio = batches[-1]  # all audio is in the last batch, so no other has a timeline
    by_clip = pd.concat([batch.by_clip for batch in batches], ignore_index=True)
    return replace(audio, table=pd.concat(tables, ignore_index=True), notes=notes, by_clip=by_clip)


def _pool_by_subject(answers: Answers, subjects: pd.Series, pipeline: Pipeline) -> pd.DataFrame:
    """Return each subject's answer, pooled from those of its recordings that got one."""
    table = answers.table.assign(subject=answers.table["file"].map(subjects))
    answered = table[is_answered(table)].infer_objects()
    predictor = pipeline.predictor

    # A model that was scored on subjects' segments counts each segment alike, and not each recording.
    rows = answers.by_clip if predictor.subject_task and pipeline.spec.segmentation.chosen else answered
    pooled = predictor.pool_subjects(rows, rows["file"].map(subjects))
    if predictor.subject_task:
        pooled = replace(pipeline, predictor=replace(predictor, task=predictor.subject_task)).add_caveats(pooled)
    else:
        pooled[UNSURE] = answered[UNSURE].astype("boolean").groupby(answered["subject"]).mean() > 0.5

    recordings = answered["subject"].value_counts().reindex(table["subject"].dropna().unique(), fill_value=0)
    by_subject = recordings.to_frame("recordings").join(pooled).reset_index(names="subject")
    by_subject[VERDICT] = pipeline.verdict
    return by_subject


def _with_cries_as_timeline(result: Predictions) -> Predictions:
    """Put the single cries in place of the episodes, in the timeline of each recording that has episodes."""
    if result.timeline is None or result.cries is None:
        return result
    without_episodes = result.timeline[~result.timeline["file"].isin(result.crying)]
    return replace(result, timeline=pd.concat([result.cries, without_episodes], ignore_index=True))


def _format_answer(entry: dict[str, Any]) -> dict[str, str]:
    """Return the cells that show the answer of a file, a segment or a subject."""
    label = entry["label"]
    if isinstance(label, float):
        label = f"{label:.4g}"
    elif not label:
        label = "none"
    if entry.get(UNLIKE_TRAINING):
        label = f"unsure: unlike the training data (leans to {label})"
    elif entry.get(UNSURE):
        label = f"unsure (leans to {label})"

    cells = {"Label": label}
    if entry.get(HOW_OFTEN_RIGHT) is not None:
        cells["How often right"] = f"{entry[HOW_OFTEN_RIGHT]:.0%}"
    if entry.get("error"):
        cells["Probabilities"] = entry["error"]
    elif entry["probabilities"]:
        ranked = sorted(entry["probabilities"].items(), key=lambda item: -item[1])
        cells["Probabilities"] = ", ".join(f"{name} {probability:.2f}" for name, probability in ranked)
    return cells
