"""What a workflow returns."""

from dataclasses import dataclass, fields
from typing import Any

from cry_experiments.reports.terminal import Summary, print_summary, summary_html


@dataclass(frozen=True)
class Result:
    @property
    def exit_status(self) -> int:
        return 0

    def as_json(self) -> Any:
        """Gives what `--json` prints: the fields that the result's repr shows."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    def summary(self) -> Summary:
        raise NotImplementedError

    def show(self) -> None:
        """Prints it as its command does."""
        print_summary(self.summary())

    def _repr_html_(self) -> str:
        return summary_html(self.summary())
