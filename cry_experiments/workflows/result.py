"""The base class of what a workflow returns."""

from dataclasses import dataclass, fields
from typing import Any

from cry_experiments.reports.terminal import Summary, print_summary, summary_html


@dataclass(frozen=True)
class Result:
    """What a command found or made, as its Python function returns it.

    Each command has a frozen dataclass derived from this one, whose fields are the findings. A result displays itself
    in a notebook. Elsewhere, `show()` prints it as its command does, and `as_json()` returns what `--json` prints:

        run = cry.train("linear_svc")
        run.metrics["cv_uar"]
        run.show()

    A subclass declares its fields and defines `summary`. A field declared with `field(repr=False)` is left out of both
    the repr and the JSON.
    """

    @property
    def exit_status(self) -> int:
        """The status with which the command exits."""
        return 0

    def as_json(self) -> Any:
        """Return what `--json` prints: by default, the fields that the repr shows."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.repr}

    def summary(self) -> Summary:
        """Yield the lines and tables that a terminal or a notebook shows."""
        raise NotImplementedError

    def show(self) -> None:
        """Print the result as its command does."""
        print_summary(self.summary())

    def _repr_html_(self) -> str:
        return summary_html(self.summary())
