"""The features of an ensemble, whose members may each take another set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.manifest import Manifest
from feature_store.store import FeatureStore

_ROW = "row among those asked for"


@dataclass(frozen=True)
class JointSpec(FeatureSpec):
    """A clip's row has a cell for each member, with what that member takes. A table's has all members' columns."""

    members: tuple[FeatureSpec, ...] = ()

    @classmethod
    def joining(cls, members: Sequence[FeatureSpec]) -> Self:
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
            manifest = replace(member, alteration=self.alteration).measure(manifest, store)
            cells[manifest.clips[_ROW], number] = np.fromiter(manifest.features, object)
        clips = manifest.clips
        return replace(
            manifest, clips=clips.drop(columns=_ROW), features=cells[clips[_ROW]], feature_names=self.names or []
        )

    def resolved(self, extracted: Manifest) -> Self:
        return self

    def of_member(self, number: int, features: np.ndarray) -> np.ndarray:
        member = self.members[number]
        if not self.takes_audio:
            place = {name: column for column, name in enumerate(self.names or [])}
            return features[:, [place[name] for name in member.names or []]]
        return features[:, number] if member.framewise else np.stack(list(features[:, number]))
