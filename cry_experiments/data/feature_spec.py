"""How a corpus's audio or table becomes rows."""

from dataclasses import dataclass, field
from typing import Self

from cry_experiments.config import Config, Segmentation
from feature_store.level import Level


@dataclass(frozen=True)
class FeatureSpec:
    features: str | None = None
    """None for a table's own columns, or the default set."""
    segmentation: Segmentation = field(default_factory=Segmentation)
    framewise: bool = False
    columns: list[str] | None = None
    """The features that a stored model needs."""
    level: Level = "normalise"
    use_columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()

    @classmethod
    def of(cls, config: Config, frames: str | None = None) -> Self:
        """`frames` is the default feature set of a model that takes frames."""
        chosen = config.model_dump(include={"level", "use_columns"}, exclude_none=True)
        chosen["ignore_columns"] = config.ignore_columns + config.confounds
        return cls(config.features or frames, config.segmentation, bool(frames), **chosen)
