"""How a corpus's audio or table becomes rows."""

from dataclasses import dataclass, field

from cry_experiments.config import Cutting


@dataclass(frozen=True)
class Intake:
    features: str | None = None
    """None for a table's own columns, or the default set."""
    cutting: Cutting = field(default_factory=Cutting)
    framewise: bool = False
    columns: list[str] | None = None
    """The features that a stored model needs."""
