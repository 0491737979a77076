"""`cry report`: a run's scores by subject and by subgroup, and the files for a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.config import Config, split_names
from cry_experiments.evaluation.verdict import Verdict
from cry_experiments.reports.description import PART_TITLES
from cry_experiments.reports.paper import paper_files
from cry_experiments.reports.run import Report
from cry_experiments.reports.subgroups import subgroup_table
from cry_experiments.reports.tables import format_table, split_estimates
from cry_experiments.reports.terminal import Summary
from cry_experiments.tracking.past_reports import find_scored_run, rebuild_report
from cry_experiments.tracking.runs import name_launcher_run
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError

_INDEX = ".cry-report"
"""Lists the files of the report in its folder, so that the next one removes those, and none of the user's."""


@dataclass(frozen=True)
class RunReport(Result):
    run_id: str
    verdict: Verdict
    metrics: dict[str, float]
    subjects: pd.DataFrame
    subgroups: pd.DataFrame
    files: list[Path]
    report: Report = field(repr=False)
    subgroup_estimates: pd.DataFrame = field(repr=False)

    def as_json(self) -> dict[str, object]:
        tables = {"subjects": self.subjects, "subgroups": self.subgroups}
        return super().as_json() | {
            name: table.astype(object).where(table.notna(), None).to_dict("records") for name, table in tables.items()
        }

    def summary(self) -> Summary:
        yield from self.report.summary()
        part = PART_TITLES[self.report.assessment.headline_part].lower()
        if self.report.errors and len(shown := self.report.errors.subject_table()):
            some_of = f"{len(shown)} of {len(self.subjects):,}; --out writes all"
            yield f"\nBy subject ({part}), the worst {'first' if len(shown) == len(self.subjects) else some_of}"
            yield shown
        elif self.report.errors:
            yield self.report.errors.sentence
        for column, own in self.subgroup_estimates.groupby("Column", sort=False) if len(self.subgroups) else ():
            yield f"By {column} ({part})"
            yield format_table(own.drop(columns=["Column", "Note"]))
            yield from (f"  {row.Subgroup}: {row.Note}." for row in own.itertuples() if row.Note)
        if self.files:
            yield f"Wrote {count_noun(len(self.files), 'file')} to {self.files[0].parent}. Start with methods.md."
        yield f"Run {self.run_id}"


def report(
    run_id: str, config: Config, by: str | Sequence[str] | None, out: str | Path | None, force: bool
) -> RunReport:
    name_launcher_run("report")
    record = find_scored_run(run_id)
    described = rebuild_report(record, config.positive, config.prevalence)
    assessment, errors = described.assessment, described.errors
    subgroups = subgroup_table(assessment, list({casefold(name): name for name in split_names(by)}.values()))
    files = [] if out is None else _write(paper_files(record, described, subgroups), Path(out).expanduser(), force)
    subjects = errors.subjects if errors else pd.DataFrame()
    return RunReport(
        record.id,
        assessment.verdict,
        assessment.metrics(),
        subjects,
        split_estimates(subgroups),
        files,
        described,
        subgroups,
    )


def _write(files: Mapping[str, bytes], folder: Path, force: bool) -> list[Path]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        index = folder / _INDEX
        earlier = index.read_text(encoding="utf-8").splitlines() if index.exists() else []
        replaced = sorted(path for path in folder.iterdir() if path.name.casefold() in {*files, *earlier})
        if replaced and not force:
            raise InputError(
                f"{folder} has {abbreviate(path.name for path in replaced)} already. "
                "Give --out a new folder, or add --force to replace them."
            )
        for path in replaced:
            path.unlink()
        index.write_text("".join(f"{name}\n" for name in files), encoding="utf-8")
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise InputError(
            f"Can't write to {error.filename or folder}: {error.strerror}. --out takes a folder."
        ) from error
    return [folder / name for name in files]
