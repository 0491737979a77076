"""`cry predict`: audio in, probabilities out."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import warn
from cry_experiments.common.text import format_csv, format_duration
from cry_experiments.config import Config
from cry_experiments.data.inputs import batch_manifests, find_subjects, read_inputs
from cry_experiments.data.segmentation import NO_CRY
from cry_experiments.evaluation.task import HOW_OFTEN_RIGHT, UNLIKE_TRAINING
from cry_experiments.pipeline.answers import Answers, answer_as_json
from cry_experiments.pipeline.pipeline import UNSURE, VERDICT, Pipeline
from cry_experiments.reports.crying import summarise_crying
from cry_experiments.reports.terminal import Summary
from cry_experiments.web.card import Card
from cry_experiments.web.wording import Wording
from cry_experiments.workflows.folders import check_empty_folder, output_stems
from cry_experiments.workflows.resources import load_detector, make_workers
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.stored_models import name_any_launcher, open_pipeline


@dataclass(frozen=True)
class Predictions(Answers, Result):
    folder: Path | None = None
    """Where the tables and the pictures were written."""
    checks_for_cry: bool = field(default=False, repr=False)
    by_subject: pd.DataFrame | None = None
    """If it was asked for: `subject`, the number of its `recordings` with an answer, and their pooled answer."""
    prevalence: float | None = field(default=None, repr=False)

    @property
    def exit_status(self) -> int:
        return 0 if self.table["label"].notna().any() else 2

    @property
    def by_hour(self) -> pd.DataFrame:
        """For each hour of each recording with episodes: the seconds recorded, in episodes, and in cry units alone."""
        hours = {file: crying.by_hour() for file, crying in self.crying.items()}
        return pd.concat(hours, names=["file"]).reset_index("file").reset_index(drop=True) if hours else pd.DataFrame()

    def as_json(self) -> list[dict[str, Any]]:
        return (
            self._of_files()
            if self.by_subject is None
            else list(map(answer_as_json, self.by_subject.to_dict("records")))
        )

    def _of_files(self) -> list[dict[str, Any]]:
        return [
            {"file": row["file"], "label": None, "probabilities": None, "error": error}
            if pd.notna(error := row.pop("error"))
            else answer_as_json(row) | self._times_of(row["file"])
            for row in self.table.to_dict("records")
        ]

    def as_csv(self) -> str:
        if self.by_subject is not None:
            return format_csv(self.by_subject)
        timed = [] if self.timeline is None else [self.timeline]
        by_file = pd.concat([*timed, self.table], ignore_index=True).groupby("file", sort=False)
        return format_csv(pd.concat(own for _, own in by_file))

    def summary(self) -> Summary:
        rows = []
        for entry in self._of_files():
            rows.append({"File": entry["file"]} | _answer_cells(entry))
            for segment in entry.get("timeline", []):
                rows.append(
                    {"File": f"  {format_duration(segment['start'])} to {format_duration(segment['end'])}"}
                    | _answer_cells(segment)
                )
        yield pd.DataFrame(rows).filter(["File", "Label", "How often right", "Probabilities"]).fillna("")
        if verdict := next(iter(self.table[VERDICT].dropna()), None):
            yield f"The model's verdict: {verdict}"
        if UNLIKE_TRAINING in self.table and self.table[UNLIKE_TRAINING].any():
            yield "No score holds for an input that is unlike the training data. `cry evaluate` says what differs."
        if HOW_OFTEN_RIGHT in self.table and self.table[HOW_OFTEN_RIGHT].notna().any():
            adjusted = f", at a prevalence of {self.prevalence:g}" if self.prevalence else ""
            yield f"How often right: the share of such answers that were right, on unseen subjects{adjusted}."
        if self.by_subject is not None:
            yield pd.DataFrame(
                {"Subject": own["subject"], "Recordings": own["recordings"]} | _answer_cells(own)
                for own in self.as_json()
            ).fillna("")
        for file, crying in self.crying.items():
            yield from summarise_crying(file, crying) if crying.cries else ()
        if (self.table["label"] == NO_CRY).any() and self.checks_for_cry:
            yield "--any-sound gives an answer where no cry is found."
        if self.folder:
            yield f"{self.folder} has the tables{', and a picture of each recording that was cut' * bool(self.crying)}."
        elif any(crying.cries for crying in self.crying.values()):
            yield "--out FOLDER writes a picture and the tables. --cries lists single cries in place of episodes."

    def _times_of(self, file: str) -> dict[str, Any]:
        times: dict[str, Any] = {} if self.timeline is None else {"timeline": self.timeline_of(file)}
        if file in self.crying:
            hours = self.crying[file].by_hour()
            times |= hours.drop(columns="hour").sum().round(3).to_dict() | {"by_hour": hours.to_dict("records")}
        return times

    def write(self, folder: Path) -> None:
        """Writes the tables as CSV files, and a picture of each recording that was cut into episodes."""
        tables = {"answers": self.table, "timeline": self.timeline, "cries": self.cries, "by_subject": self.by_subject}
        folder.mkdir(parents=True, exist_ok=True)
        for name, table in (tables | {"by_hour": self.by_hour if self.crying else None}).items():
            if table is not None:
                (folder / f"{name}.csv").write_text(format_csv(table), encoding="utf-8")
        if self.crying:
            from cry_experiments.reports.recording_plots import plot_crying  # matplotlib is slow to import

            paths = {file: Path(file).resolve() for file in self.crying}
            stems = output_stems(list(paths.values()))
            for file, path in paths.items():
                picture = Path(f"{folder / stems[path]}.png")
                picture.parent.mkdir(parents=True, exist_ok=True)
                picture.write_bytes(plot_crying(path.name, self.crying[file], self.timeline_of(file)))


def predict(
    model_uri: str,
    paths: list[Path | pd.DataFrame],
    config: Config,
    *,
    any_sound: bool,
    cries: bool,
    out: str | Path | None,
    by_subject: bool,
) -> Predictions:
    name_any_launcher("predict")
    folder = check_empty_folder(out) if out else None
    pipeline = open_pipeline(model_uri).with_detector(load_detector(config))
    pipeline = pipeline.with_positive_class(config.positive, config.prevalence)
    is_cut = pipeline.spec.with_segmentation(config).segmentation.chosen or bool(config.tier)
    manifests, failures = read_inputs(paths, pipeline.spec.takes_audio, is_cut, by_subject)
    subjects = find_subjects(manifests, config.subject_pattern) if by_subject else None
    store = open_feature_store(make_workers(config))
    answers = [
        pipeline.predict(manifest, store, config.segmentation, any_sound) for manifest in batch_manifests(manifests)
    ]
    notes = [note for each in answers for note in each.notes]
    audio = answers[-1]
    if cries and audio.cries is None:
        notes.append("--cries changes nothing here, as no recording was cut into episodes. See --segment cries.")
    warnings = Wording(pipeline, Card()).warnings
    for note in warnings + notes:
        warn(note)
    failed = [pd.DataFrame(failures, columns=["file", "error"])] if failures else []
    table = pd.concat([each.table for each in answers] + failed, ignore_index=True)
    pooled = None if subjects is None else _by_subject(table, subjects, pipeline)
    result = Predictions(
        table,
        audio.timeline,
        warnings + notes,
        audio.cries,
        audio.crying,
        folder,
        bool(pipeline.cries),
        pooled,
        config.prevalence,
    )
    if folder:
        result.write(folder)
    if cries and audio.timeline is not None and audio.cries is not None:
        others = audio.timeline[~audio.timeline["file"].isin(audio.crying)]
        return replace(result, timeline=pd.concat([audio.cries, others], ignore_index=True))
    return result


def _by_subject(table: pd.DataFrame, subjects: pd.Series, pipeline: Pipeline) -> pd.DataFrame:
    """Pools the recordings that got an answer. How often single clips were right says nothing of subjects."""
    owner = table["file"].map(subjects).rename("subject")
    answered = table[table["label"].notna() & (table["label"] != NO_CRY)].infer_objects()
    pooled = pipeline.predictor.task.pooled(answered, owner[answered.index]).drop(
        columns=HOW_OFTEN_RIGHT, errors="ignore"
    )
    pooled[UNSURE] = answered[UNSURE].astype("boolean").groupby(owner[answered.index]).mean() > 0.5
    recordings = owner[answered.index].value_counts().reindex(owner.dropna().unique(), fill_value=0)
    return (
        recordings.to_frame("recordings")
        .join(pooled)
        .reset_index(names="subject")
        .assign(**{VERDICT: pipeline.verdict})
    )


def _answer_cells(entry: dict[str, Any]) -> dict[str, str]:
    label, ranked = entry["label"], sorted((entry["probabilities"] or {}).items(), key=lambda item: -item[1])
    cells = {"Label": f"{label:.4g}" if isinstance(label, float) else label or "none"}
    if entry.get(UNLIKE_TRAINING):
        cells["Label"] = f"unsure: unlike the training data (leans to {cells['Label']})"
    elif entry.get(UNSURE):
        cells["Label"] = f"unsure (leans to {cells['Label']})"
    if entry.get(HOW_OFTEN_RIGHT) is not None:
        cells["How often right"] = f"{entry[HOW_OFTEN_RIGHT]:.0%}"
    if entry.get("error") or ranked:
        cells["Probabilities"] = entry.get("error") or ", ".join(f"{name} {share:.2f}" for name, share in ranked)
    return cells
