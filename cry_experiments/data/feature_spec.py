"""How a manifest's audio, or its table, becomes rows of features."""

from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from cry_experiments.config import Config, Segmentation
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks.given_segments import refuse_times_past_the_end
from cry_experiments.data.segmentation import cut, segmenter_of
from cry_experiments.data.skipped import unusable
from cry_experiments.data.stored import stored
from cry_experiments.data.table_features import choose_columns, with_columns
from feature_store.errors import InputError
from feature_store.feature_set import FeatureSet
from feature_store.level import Level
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

    @classmethod
    def of(cls, config: Config, frames: str | None = None) -> Self:
        """`frames` is the default feature set of a model that takes frames."""
        features = frames if config.features is None else FeatureSet.spelling_of(config.features)
        level, ignored = config.level or "normalise", config.ignore_columns + config.confounds
        return cls(features, config.segmentation, bool(frames), level, None, config.use_columns, ignored)

    @property
    def takes_audio(self) -> bool:
        return self.features != TABLE

    @property
    def feature_set(self) -> FeatureSet:
        return FeatureSet.parse(self.features or DEFAULT_FEATURES, self.framewise, self.level)

    def segmented_as(self, asked: Segmentation) -> Self:
        """Gives this spec with whatever the user has asked for in place of its own way of cutting."""
        way = asked if asked.chosen else self.segmentation
        return replace(self, segmentation=way.segmentation.changed({"tier": asked.tier or self.segmentation.tier}))

    def extract(self, manifest: Manifest, store: FeatureStore) -> Manifest:
        """Gives the usable clips with their features. The others join those that are skipped."""
        if manifest.kind == "table":
            return self._from_table(manifest)
        if not self.takes_audio:
            raise InputError(f"{NO_AUDIO} Give it a table with the same columns, or train on the audio.")
        wanted, manifest = self.feature_set, cut(manifest, self.segmentation, store)
        clips = manifest.clips.reset_index(drop=True)
        found = wanted.join([stored(clips, each, store, f"Extracting {each.name}") for each in wanted.extractors])
        skipped = manifest.skipped + unusable(clips, found.unusable)
        refuse_times_past_the_end(clips, skipped)
        recordings = pd.DataFrame(map(vars, found.recordings)).rename(columns={"audio_sha256": "audio"})
        clips = clips.drop(list(found.unusable)).reset_index(drop=True).assign(**recordings)
        return Manifest(clips, skipped, manifest.notes, "audio", found.values, found.names, found.extracted)

    def resolved(self, extracted: Manifest) -> Self:
        """Gives the spec that extracts exactly these features again."""
        given = extracted.is_segmented and not self.segmentation.chosen
        return replace(
            self,
            features=TABLE if extracted.kind == "table" else str(self.feature_set),
            segmentation=self.segmentation.changed({"segment": "given"} if given else {}),
            names=extracted.feature_names,
        )

    def _from_table(self, table: Manifest) -> Manifest:
        if self.features not in (None, TABLE):
            raise InputError(f"This is a table of features, and {self.features} can only be extracted from audio.")
        if segmenter_of(self.segmentation):
            raise InputError(
                "This is a table of features, and only audio can be cut. Leave out --segment and --window."
            )
        names, notes = (self.names, []) if self.names else choose_columns(table, self.use_columns, self.ignore_columns)
        return with_columns(replace(table, notes=table.notes + notes), names)
