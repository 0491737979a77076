"""How a manifest's audio, or its table, becomes rows of features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.config import Config, Hear, Segmentation
from cry_experiments.data.extraction import are_cries, extract_features, sample_cry_scores
from cry_experiments.data.groups import recording_digests
from cry_experiments.data.manifest import Manifest, list_unusable
from cry_experiments.data.marks.given_segments import refuse_times_past_the_end
from cry_experiments.data.segmentation import cut_recordings
from cry_experiments.data.table_features import choose_columns, with_columns
from feature_store.errors import InputError
from feature_store.extractors import Transform
from feature_store.feature_set import FeatureSet
from feature_store.level import Level
from feature_store.segmenters import Segmenter
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.detector import Detector
from feature_store.segmenters.windows import Windows
from feature_store.store import FeatureStore

DEFAULT_FEATURES = "compare13"
TABLE = "table"
"""The feature set of a corpus, or a model, whose features came in a table."""
NO_AUDIO = "This model was trained on a table and doesn't know how its features were made, so it can't take audio."


@dataclass(frozen=True)
class FeatureSpec:
    features: str | None = None
    """None stands for a table's own columns, or for the default set."""
    segmentation: Segmentation = field(default_factory=Segmentation)
    framewise: bool = False
    level: Level = "normalise"
    names: list[str] | None = None
    """The features that a stored model needs. Without them, these two have a say in a table's."""
    use_columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    detector: Detector | None = None
    """The weights that `segmentation.detector` names, once they are read."""
    transform: Transform | None = None
    """What is done to each clip first, for a copy to train on or to test with."""
    hear: Hear | None = "recording"
    """None leaves it to the corpus: its cries if it is of cries, and otherwise its recordings."""

    @classmethod
    def of(cls, config: Config, frames: str | None = None) -> Self:
        """`frames` is the default feature set of a model that takes frames."""
        features = frames if config.features is None else FeatureSet.spelling_of(config.features)
        level, ignored = config.level or "normalise", config.ignore_columns + config.confounds
        return cls(
            features, config.segmentation, bool(frames), level, None, config.use_columns, ignored, hear=config.hear
        )

    @property
    def takes_audio(self) -> bool:
        return self.features != TABLE

    @property
    def feature_set(self) -> FeatureSet:
        parsed = FeatureSet.parse(self.features or DEFAULT_FEATURES, self.framewise, self.level)
        if self.hear == "cries":
            parsed = parsed.trimmed()
        return parsed.after(self.transform) if self.transform else parsed

    @property
    def requirements(self) -> list[str]:
        return self.feature_set.requirements if self.takes_audio else []

    @property
    def extractor_settings(self) -> Mapping[str, object]:
        return self.feature_set.settings if self.takes_audio else {}

    @property
    def cry_finder(self) -> Cries:
        if self.detector:
            return Cries(self.detector)
        return Cries(Detector.load(Path(self.segmentation.detector))) if self.segmentation.detector else Cries()

    @property
    def segmenter(self) -> Segmenter | None:
        if window := self.segmentation.window:
            return Windows(window, self.segmentation.hop or window)
        return self.cry_finder if self.segmentation.segment == "cries" else None

    def with_detector(self, detector: Detector | None) -> Self:
        return replace(self, detector=detector or self.detector)

    def with_segmentation(self, asked: Segmentation) -> Self:
        """Gives this spec with whatever the user has asked for in place of its own way of cutting."""
        way = asked if asked.chosen else self.segmentation
        kept = {"tier": asked.tier or self.segmentation.tier, "detector": asked.detector or self.segmentation.detector}
        return replace(self, segmentation=way.segmentation.changed(kept))

    def extract(self, manifest: Manifest, store: FeatureStore) -> Manifest:
        """Gives the usable clips with their features. The others join those that are skipped."""
        if manifest.kind == "table":
            return self._from_table(manifest)
        if not self.takes_audio:
            raise InputError(f"{NO_AUDIO} Give it a table with the same columns, or train on the audio.")
        manifest = cut_recordings(manifest, self.segmentation, self.segmenter, store)
        hear = self.hear or self._what_to_hear(manifest.clips, store)
        return replace(replace(self, hear=hear).measure(manifest, store), hear=hear)

    def _what_to_hear(self, clips: pd.DataFrame, store: FeatureStore) -> Hear:
        return "cries" if are_cries(sample_cry_scores(clips, self.cry_finder.detector, store)) else "recording"

    def measure(self, manifest: Manifest, store: FeatureStore) -> Manifest:
        """Does what `extract` does, for audio that is cut already."""
        wanted, clips = self.feature_set, manifest.clips.reset_index(drop=True)
        found = wanted.join(
            [extract_features(clips, each, store, f"Extracting {each.name}") for each in wanted.extractors]
        )
        skipped = manifest.skipped + list_unusable(clips, found.unusable)
        refuse_times_past_the_end(clips, skipped)
        recordings = pd.DataFrame(map(vars, found.recordings)).rename(columns={"audio_sha256": "audio"})
        clips = clips.drop(list(found.unusable)).reset_index(drop=True).assign(**recordings)
        return Manifest(clips, skipped, manifest.notes, "audio", found.values, found.names, found.extracted)

    def measure_transformed(
        self, clips: pd.DataFrame, alteration: Transform, store: FeatureStore
    ) -> tuple[pd.Index, np.ndarray]:
        """Gives the index and the features of those of a corpus's clips that can still be measured when altered."""
        asked = clips.filter(["clip", "path", "span"]).assign(digest=recording_digests(clips["file_sha256"]))
        measured = replace(self, transform=alteration).measure(Manifest(asked.reset_index(names="original")), store)
        return pd.Index(measured.clips["original"]), measured.features

    def resolved(self, extracted: Manifest) -> Self:
        """Gives the spec that extracts exactly these features again."""
        given = extracted.is_segmented and not self.segmentation.chosen
        return replace(
            self,
            features=TABLE if extracted.kind == "table" else str(self.feature_set),
            segmentation=self.segmentation.changed({"segment": "given"} if given else {}),
            names=extracted.feature_names,
            hear=extracted.hear,
        )

    def _from_table(self, table: Manifest) -> Manifest:
        if self.features not in (None, TABLE):
            raise InputError(f"This is a table of features, and {self.features} can only be extracted from audio.")
        if self.segmenter:
            raise InputError(
                "This is a table of features, and only audio can be cut. Leave out --segment and --window."
            )
        names, notes = (self.names, []) if self.names else choose_columns(table, self.use_columns, self.ignore_columns)
        return with_columns(replace(table, notes=table.notes + notes), names)


_ROW = "row among those asked for"


@dataclass(frozen=True)
class JointSpec(FeatureSpec):
    """A clip's row has a cell for each member, with what that member takes. A table's has all members' columns."""

    members: tuple[FeatureSpec, ...] = ()

    @classmethod
    def from_members(cls, members: Sequence[FeatureSpec]) -> Self:
        first, features = members[0], " + ".join(dict.fromkeys(str(own.features) for own in members))
        names = list(dict.fromkeys(name for own in members for name in own.names or []))
        return cls(features, first.segmentation, names=names, detector=first.detector, members=tuple(members))

    @property
    def requirements(self) -> list[str]:
        return [name for member in self.members for name in member.requirements]

    @property
    def extractor_settings(self) -> dict[str, object]:
        return {}

    def measure(self, manifest: Manifest, store: FeatureStore) -> Manifest:
        cells = np.empty((len(manifest.clips), len(self.members)), object)
        manifest = replace(manifest, clips=manifest.clips.assign(**{_ROW: range(len(cells))}))
        for number, member in enumerate(self.members):
            manifest = replace(member, transform=self.transform).measure(manifest, store)
            cells[manifest.clips[_ROW], number] = np.fromiter(manifest.features, object)
        clips = manifest.clips
        return replace(
            manifest, clips=clips.drop(columns=_ROW), features=cells[clips[_ROW]], feature_names=self.names or []
        )

    def resolved(self, extracted: Manifest) -> Self:
        return self

    def member_features(self, number: int, features: np.ndarray) -> np.ndarray:
        member = self.members[number]
        if not self.takes_audio:
            place = {name: column for column, name in enumerate(self.names or [])}
            return features[:, [place[name] for name in member.names or []]]
        return features[:, number] if member.framewise else np.stack(list(features[:, number]))
