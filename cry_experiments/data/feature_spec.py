"""The `FeatureSpec`, which turns a manifest's audio or table into rows of features, and that of an ensemble."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.config import Config, Segmentation
from cry_experiments.data.extraction import are_cries, cut_recordings, extract_features, sample_cry_scores
from cry_experiments.data.manifest import Manifest, list_unusable
from cry_experiments.data.marks.given_segments import check_times_past_the_end
from cry_experiments.data.table_features import choose_columns, take_columns
from cry_experiments.options import Hear
from feature_store.errors import InputError
from feature_store.extractors import Transform
from feature_store.feature_set import FeatureSet
from feature_store.preprocessing import Level
from feature_store.segmenters import Segmenter
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.detector import Detector
from feature_store.segmenters.windows import Windows
from feature_store.store import FeatureStore

DEFAULT_FEATURES = "compare13"
TABLE = "table"
"""The feature set of a corpus, or a model, whose features came in a table."""
NO_AUDIO = "This model was trained on a table and doesn't know how its features were made, so it can't take audio."
_INPUT_ROW = "row among those asked for"


@dataclass(frozen=True)
class FeatureSpec:
    """How clips become rows of features: how recordings are cut, what of each clip is used, and what is extracted.

    A run starts with the spec that its options ask for, in which some choices may be open. `resolved` settles them by
    the corpus, and a stored model keeps that spec, so that it extracts from new audio as it did in training.

    Attributes:
        features: The feature set, as `--features` names it, or `TABLE`. None stands for a table's columns, or for
            the default set.
        segmentation: How recordings are cut into clips.
        framewise: Whether a clip gets a row for each frame, in place of one row in all.
        level: Whether a clip's volume is normalised first.
        names: The features that a stored model needs, in order.
        use_columns: Patterns for the columns of a table that are features for sure. They count only without `names`.
        ignore_columns: Patterns for the columns of a table that are no features. They count only without `names`.
        detector: The weights that `segmentation.detector` names, once they are read.
        transform: What is done to each clip first, to augment it or for a test.
        hear: Whether features come from a clip's `cries`, or from the whole `recording`. None leaves it to the corpus:
            its cries if it is of cries, and otherwise its recordings.
    """

    features: str | None = None
    segmentation: Segmentation = field(default_factory=Segmentation)
    framewise: bool = False
    level: Level = "normalise"
    names: list[str] | None = None
    use_columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    detector: Detector | None = None
    transform: Transform | None = None
    hear: Hear | None = "recording"

    @classmethod
    def of(cls, config: Config, frames: str | None = None) -> Self:
        """Return the spec that the options ask for. `frames` is the default feature set of a model of frames."""
        return cls(
            features=frames if config.features is None else FeatureSet.spelling_of(config.features),
            segmentation=config.segmentation,
            framewise=bool(frames),
            level=config.level or "normalise",
            use_columns=config.use_columns,
            ignore_columns=config.ignore_columns + config.confounds + config.covariates,
            hear=config.hear,
        )

    @property
    def takes_audio(self) -> bool:
        """Whether it knows how to extract its features from audio."""
        return self.features != TABLE

    @property
    def feature_set(self) -> FeatureSet:
        """The extractors, with the trimming and any transform before them."""
        feature_set = FeatureSet.parse(self.features or DEFAULT_FEATURES, self.framewise, self.level)
        if self.hear == "cries":
            feature_set = feature_set.trimmed()
        return feature_set.after(self.transform) if self.transform else feature_set

    @property
    def requirements(self) -> list[str]:
        """The packages that a served model needs for extraction."""
        return self.feature_set.requirements if self.takes_audio else []

    @property
    def extractor_settings(self) -> Mapping[str, object]:
        """The settings of the extractors, which a stored model records."""
        return self.feature_set.settings if self.takes_audio else {}

    @property
    def cry_finder(self) -> Cries:
        """The segmenter that finds cries, with the user's detector or else the built-in one."""
        if self.detector:
            return Cries(self.detector)
        if self.segmentation.detector:
            return Cries(Detector.load(Path(self.segmentation.detector)))
        return Cries()

    @property
    def segmenter(self) -> Segmenter | None:
        """What cuts the recordings, or None if they are taken whole or in their given segments."""
        if window := self.segmentation.window:
            return Windows(window, self.segmentation.hop or window)
        return self.cry_finder if self.segmentation.segment == "cries" else None

    def with_detector(self, detector: Detector | None) -> Self:
        """Return this spec with another detector, if one is given."""
        return replace(self, detector=detector or self.detector)

    def with_segmentation(self, asked: Segmentation) -> Self:
        """Return this spec with whatever the user has asked for in place of its way of cutting."""
        chosen = asked if asked.chosen else self.segmentation
        tier = asked.tier or self.segmentation.tier
        detector = asked.detector or self.segmentation.detector
        return replace(self, segmentation=chosen.segmentation.changed({"tier": tier, "detector": detector}))

    def extract(self, manifest: Manifest, store: FeatureStore) -> Manifest:
        """Cut the recordings, and return the usable clips with their features. The others are added to `skipped`."""
        if manifest.kind == "table":
            return self._take_from_table(manifest)
        if not self.takes_audio:
            raise InputError(f"{NO_AUDIO} Give it a table with the same columns, or train on the audio.")

        manifest = cut_recordings(manifest, self.segmentation, self.segmenter, store)
        hear = self.hear or self._choose_hear(manifest.clips, store)
        measured = replace(self, hear=hear).measure(manifest, store)
        return replace(measured, hear=hear)

    def measure(self, manifest: Manifest, store: FeatureStore) -> Manifest:
        """Do what `extract` does, for audio that is cut already."""
        feature_set = self.feature_set
        clips = manifest.clips.reset_index(drop=True)
        parts = [
            extract_features(clips, extractor, store, f"Extracting {extractor.name}")
            for extractor in feature_set.extractors
        ]
        found = feature_set.join(parts)
        skipped = manifest.skipped + list_unusable(clips, found.unusable)
        check_times_past_the_end(clips, skipped)

        properties = pd.DataFrame(map(vars, found.recordings)).rename(columns={"audio_sha256": "audio"})
        clips = clips.drop(list(found.unusable)).reset_index(drop=True).assign(**properties)
        return Manifest(clips, skipped, manifest.notes, "audio", found.values, found.names, found.extracted)

    def measure_transformed(
        self, clips: pd.DataFrame, transform: Transform, store: FeatureStore
    ) -> tuple[pd.Index, np.ndarray]:
        """Return the index and the features of those of a corpus's clips that are still usable after a transform."""
        wanted = clips.filter(["clip", "path", "span", "file_sha256"])
        measured = replace(self, transform=transform).measure(Manifest(wanted.reset_index(names="original")), store)
        return pd.Index(measured.clips["original"]), measured.features

    def resolved(self, extracted: Manifest) -> Self:
        """Return the spec that extracts exactly these features again."""
        segmentation = self.segmentation
        if extracted.is_segmented and not segmentation.chosen:
            segmentation = segmentation.changed({"segment": "given"})
        return replace(
            self,
            features=TABLE if extracted.kind == "table" else str(self.feature_set),
            segmentation=segmentation,
            names=extracted.feature_names,
            hear=extracted.hear,
        )

    def _choose_hear(self, clips: pd.DataFrame, store: FeatureStore) -> Hear:
        return "cries" if are_cries(sample_cry_scores(clips, self.cry_finder.detector, store)) else "recording"

    def _take_from_table(self, table: Manifest) -> Manifest:
        if self.features not in (None, TABLE):
            raise InputError(f"This is a table of features, and {self.features} can only be extracted from audio.")
        if self.segmenter:
            raise InputError(
                "This is a table of features, and only audio can be cut. Leave out --segment and --window."
            )
        if self.names:
            return take_columns(table, self.names)
        names, notes = choose_columns(table, self.use_columns, self.ignore_columns)
        return take_columns(replace(table, notes=table.notes + notes), names)


@dataclass(frozen=True)
class JointSpec(FeatureSpec):
    """The spec of an ensemble, whose members may each take another feature set.

    For audio, a clip's row has a cell for each member, with the array that this member takes. For a table, a row has
    the columns of all members. `member_features` gives one member its share of either.
    """

    members: tuple[FeatureSpec, ...] = ()

    @classmethod
    def from_members(cls, members: Sequence[FeatureSpec]) -> Self:
        """Join the members' specs. Recordings are cut as the first member cuts them."""
        features = " + ".join(dict.fromkeys(str(member.features) for member in members))
        names = list(dict.fromkeys(name for member in members for name in member.names or []))
        first = members[0]
        return cls(features, first.segmentation, names=names, detector=first.detector, members=tuple(members))

    @property
    def requirements(self) -> list[str]:
        return [name for member in self.members for name in member.requirements]

    @property
    def extractor_settings(self) -> dict[str, object]:
        return {}

    def measure(self, manifest: Manifest, store: FeatureStore) -> Manifest:
        """Measure the clips for each member in turn, and keep those that all members can use."""
        cells = np.empty((len(manifest.clips), len(self.members)), object)
        manifest = replace(manifest, clips=manifest.clips.assign(**{_INPUT_ROW: range(len(cells))}))
        for number, member in enumerate(self.members):
            manifest = replace(member, transform=self.transform).measure(manifest, store)
            cells[manifest.clips[_INPUT_ROW], number] = np.fromiter(manifest.features, object)

        features = cells[manifest.clips[_INPUT_ROW]]
        clips = manifest.clips.drop(columns=_INPUT_ROW)
        return replace(manifest, clips=clips, features=features, feature_names=self.names or [])

    def resolved(self, extracted: Manifest) -> Self:
        return self

    def member_features(self, number: int, features: np.ndarray) -> np.ndarray:
        """Return the features that one member takes, from the ensemble's rows."""
        member = self.members[number]
        if not self.takes_audio:
            column_by_name = {name: column for column, name in enumerate(self.names or [])}
            return features[:, [column_by_name[name] for name in member.names or []]]
        return features[:, number] if member.framewise else np.stack(list(features[:, number]))
