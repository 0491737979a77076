"""The record of a run: what it logged, as typed values. Every later report, choice and verdict starts from it."""

import io
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import pandas as pd
import yaml
from pydantic import BaseModel, ConfigDict

from cry_experiments.data.augmentation import NONE
from cry_experiments.data.feature_spec import TABLE
from cry_experiments.data.groups import subject_key
from cry_experiments.data.labels import Unit
from cry_experiments.data.logged_manifest import MANIFEST_FILE, parse_manifest
from cry_experiments.data.manifest import Skipped
from cry_experiments.data.participants import FLOW_FILE, Count, Flow, group_by_reason, parse_flow
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.correction import COMPARISONS_METRIC, Correction
from cry_experiments.evaluation.intervals import SubjectCounts
from cry_experiments.evaluation.predictions import part_of
from cry_experiments.evaluation.scores import Scores, Verdict
from cry_experiments.evaluation.subjects import is_by_subject, name_score, score_by_unit
from cry_experiments.evaluation.task import Classification, score_predictions
from cry_experiments.splitting.folds import SplitKind
from feature_store.errors import InputError

CLASS_WEIGHTS = "class_weights.json"
VERSIONS = "versions.json"


class RunTags(BaseModel):
    """The tags of a run: what is known of it beside its options and its scores. It has those that apply to it."""

    model_config = ConfigDict(frozen=True, protected_namespaces=())

    kind: str = "unknown"
    """The command that made it, or `trial`."""
    model: str = ""
    model_id: str | None = None
    augmentation_version: int = 1
    """How any altered copies were made. Release 0.3.0 didn't log it."""
    not_stored: str | None = None
    """Why it has no model."""
    checks_for_cry: bool = False
    resumed_from: str | None = None
    evaluated: str | None = None
    """For an evaluation, the run that trained its model, if that is known."""
    forgotten: str | None = None
    """The day on which `cry forget` took a subject's rows from it."""

    corpus: str = ""
    """The fingerprint of its audio, labels and subjects."""
    corpus_name: str = ""
    manifest: str | None = None
    """The fingerprint of its manifest.csv, which its config.yaml has too."""
    synthetic: bool = False
    folds: str = ""
    """The fingerprint of its folds."""
    clips: str | None = None
    """The fingerprint of its clips' names, which a table may share with its audio."""

    metric: str = Classification.metric
    unit: Unit | None = None
    """What its label belongs to. Release 0.3.0 didn't log it."""
    split: SplitKind = "clip"
    doubt: str | None = None
    """Why the subject ids may not keep infants apart."""
    shortcuts: str | None = None
    """The fingerprint of the shortcuts that it found to tell the label, or `none`. Release 0.3.0 didn't log it."""
    verdict: Verdict | None = None
    score: str | None = None
    """Its headline score in words, for the UI's table. Runs of every kind have it in this one column."""

    sweep: str | None = None
    """The parent run of the sweep that made it."""
    best_trial: int | None = None
    winner: str | None = None
    """For a sweep or `cry auto`, the run of its final model."""
    search: str | None = None
    """The parent run of the `cry auto` that made it."""
    auto: str | None = None
    """For that parent run, the fingerprint of the search."""
    family: str = ""
    step: str = ""
    """For a candidate of `cry auto`, its name in the search."""
    width: int = 0
    """That candidate's number of features."""
    choice: str | None = None
    """For the winner of `cry auto`, the fingerprint of what it was made of."""


@dataclass(frozen=True)
class Tuning:
    """The sweep that a run won: its number of trials, and the names of the settings that differ between them."""

    trials: int
    settings: list[str]


@dataclass(frozen=True)
class RunRecord(ABC):
    """A run that has been logged, as typed values.

    Whatever is said of a run after it has ended starts from its record: its verdict, its report, its model's card and
    its rank among other runs. Scores and intervals are computed again from `predictions`. The logged `metrics` serve
    where no file should be fetched.

    This class knows nothing of MLflow. A subclass fetches what isn't held here, by implementing `artifact`, `curves`,
    `predictions` and `tuning`. `tracking.history.PastRun` does so for a tracking store.

    Attributes:
        id: The run's id in the tracking store.
        name: Its name, which need not be unique.
        started: When it began, in milliseconds since 1970.
        status: MLflow's status, or `DELETED` if the run has been deleted.
        tags: What made it, the fingerprints of its corpus and folds, and its verdict as last stored.
        params: Its options and its model's settings, all as text. `options` has them with their types.
        metrics: The last value of each metric that it logged.
    """

    id: str
    name: str
    started: int
    status: Literal["RUNNING", "SCHEDULED", "FINISHED", "FAILED", "KILLED", "DELETED"]
    tags: RunTags
    params: Mapping[str, str]
    metrics: Mapping[str, float]

    @abstractmethod
    def artifact(self, name: str) -> bytes | None:
        """Return the content of a file that the run logged, or None if there is none of that name."""

    @abstractmethod
    def curves(self, names: Iterable[str]) -> pd.DataFrame:
        """Return a column for each of these metrics that the run logged, with a row for each step."""

    @property
    @abstractmethod
    def predictions(self) -> pd.DataFrame:
        """The table in its predictions.parquet."""

    @property
    @abstractmethod
    def tuning(self) -> Tuning | None:
        """The sweep that it won, or None if no sweep made it."""

    @cached_property
    def options(self) -> dict[str, Any]:
        """The options that were set, with their types. The model's settings are under `settings`."""
        config = self.artifact("config.yaml")
        logged = yaml.safe_load(config) if config else self.params
        return {name: value for name, value in logged.items() if value not in (None, "None", "")}

    @cached_property
    def manifest(self) -> pd.DataFrame | None:
        """The table in its manifest.csv, as `data/logged_manifest.py` describes it. Release 0.3.0 logged none."""
        self.require_all_rows()
        content = self.artifact(MANIFEST_FILE)
        return parse_manifest(content.decode(), f"The {MANIFEST_FILE} of run {self.id}") if content else None

    @cached_property
    def flow(self) -> Flow:
        """How many clips and subjects it used and left out. Release 0.3.0 logged only the clips that it left out."""
        if content := self.artifact(FLOW_FILE):
            return parse_flow(content, f"The {FLOW_FILE} of run {self.id}")
        skipped = self.artifact("skipped.csv")
        rows = pd.read_csv(io.BytesIO(skipped), dtype="str", keep_default_na=False).to_numpy() if skipped else []
        by_reason = group_by_reason([Skipped(*row) for row in rows])
        answered = self.predictions[self.predictions["part"] != "cv"]
        used = Count(clips=len(answered), subjects=len(set(answered["subject"]) - {""}) or None)
        return Flow(used=used, excluded={reason: Count(clips=len(clips)) for reason, clips in by_reason.items()})

    @property
    def versions(self) -> dict[str, str]:
        """The versions of Python and of the libraries that it ran with, if it logged them."""
        return json.loads(self.artifact(VERSIONS) or "{}")

    @property
    def class_weights(self) -> dict[str, float]:
        """The weight of each class in its final fit, if it logged them."""
        return json.loads(self.artifact(CLASS_WEIGHTS) or "{}")

    @property
    def corpus_title(self) -> str:
        return f"{self.tags.corpus_name} (synthetic)" if self.tags.synthetic else self.tags.corpus_name

    @property
    def is_evaluation(self) -> bool:
        return self.tags.kind == "evaluate"

    @property
    def takes_audio(self) -> bool:
        return self.params["features"] != TABLE

    @property
    def is_augmented(self) -> bool:
        return self.params.get("augment", NONE) != NONE

    @property
    def balances_classes(self) -> bool:
        """Whether its model was trained as if the classes were equally likely, as models are by default."""
        return self.params.get("class_weight") != "none"

    @property
    def is_trained_further(self) -> bool:
        return self.params.get("from_model", "None") != "None"

    @property
    def operating_point(self) -> str | None:
        """What its threshold was set for, such as 'a sensitivity of 0.9 for pain'."""
        for aim in ("sensitivity", "specificity"):
            if aim in self.params:
                return f"a {aim} of {float(self.params[aim]):g} for {self.params['positive']}"
        return None

    @cached_property
    def unit(self) -> Unit:
        """What its label belongs to. An earlier release's run is read to tell, if it has scores by subject at all."""
        if self.tags.unit:
            return self.tags.unit
        has_pooled_score = any(f"{part}_subject_{self.tags.metric}" in self.metrics for part in ("cv", "test"))
        return "subject" if has_pooled_score and is_by_subject(self.predictions) else "clip"

    @property
    def score_name(self) -> str:
        """The score that it is ranked by, as it stands in the metrics' names, such as `uar` or `subject_uar`."""
        return name_score(self.tags.metric, self.unit)

    @property
    def score(self) -> float:
        """That score in cross-validation as logged, or NaN if it has none."""
        return self.metrics.get(f"cv_{self.score_name}", math.nan)

    @cached_property
    def cv_scores(self) -> Scores:
        return score_by_unit(part_of(self.predictions, "cv"))

    @property
    def logged_correction(self) -> Correction | None:
        """The correction for selection that it got as an ensemble or as the winner of a search, or else None."""
        corrected = self.metrics.get(f"corrected_{self.tags.metric}")
        if corrected is None:
            return None
        chosen_score = Assessment(self.predictions, self.tags.split).by_clip.verdict_parts["cv"].score.value
        return Correction(max(chosen_score - corrected, 0), self.metrics.get(COMPARISONS_METRIC, 1))

    @cached_property
    def assessment_alone(self) -> Assessment:
        """What its own predictions show. Its verdict also depends on other runs: see `tracking.verdicts.judge`."""
        prevalence = float(self.params["prevalence"]) if self.params.get("prevalence") else None
        return Assessment(self.predictions, self.tags.split, self.logged_correction, self.tags.doubt, prevalence)

    @property
    def comparison_key(self) -> tuple[str, str]:
        """The fingerprints of its corpus and of its folds."""
        return self.tags.corpus, self.tags.folds

    @property
    def corpus_recency(self) -> tuple[bool, int]:
        """A key that sorts runs from the oldest corpus to today's. With `--manifest`, a late run has an old corpus."""
        return "manifest" not in self.params, self.started

    def require_all_rows(self) -> None:
        """Refuse a run that has lost rows, from which other figures would come than those that it logged."""
        if self.tags.forgotten:
            raise InputError(
                f"Run {self.id} lost the rows of a subject who was forgotten on {self.tags.forgotten}, so nothing is "
                "computed from it. Repeat it on the corpus as it is now."
            )

    def is_comparable_with(self, other: "RunRecord") -> bool:
        """Return whether the two runs' scores can be ranked together."""
        is_table_and_audio = self.takes_audio != other.takes_audio
        if self.tags.metric != other.tags.metric:
            return False
        if self.comparison_key == other.comparison_key:
            return True
        # A table can't have the folds of its audio unless it was exported here, but it may have the same clips.
        return is_table_and_audio and bool(self.tags.clips) and self.tags.clips == other.tags.clips

    def is_paired_with(self, other: "RunRecord") -> bool:
        """Return whether the two runs' predictions are of the same clips and classes, row for row."""
        if self.comparison_key != other.comparison_key or self.tags.metric != other.tags.metric:
            return False
        return self.predictions[["label", "fold"]].equals(other.predictions[["label", "fold"]])

    def counts_by_groups_of(self, other: "RunRecord") -> SubjectCounts:
        """Return its cross-validated counts by the groups of a comparable run, so that the two can be paired."""
        if self.comparison_key == other.comparison_key:
            return self.cv_scores.counts

        ours = self.cv_scores.predictions
        theirs = other.cv_scores.predictions
        groups = dict(zip(theirs["subject"].map(subject_key), theirs["group"], strict=True))
        return score_predictions(ours.assign(group=ours["subject"].map(subject_key).map(groups))).counts
