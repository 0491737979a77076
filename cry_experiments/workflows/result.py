"""What a workflow returns."""

from dataclasses import dataclass, fields
from typing import Any

from cry_experiments.progress import results


@dataclass(frozen=True)
class Result:
    @property
    def exit_status(self) -> int:
        return 0

    def as_json(self) -> Any:
        """What `--json` prints: the fields that the outcome's repr shows."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    def show(self) -> None:
        for name, value in self.as_json().items():
            results.print(f"{name}: {value}", soft_wrap=True)
