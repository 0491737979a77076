"""`cry report`: a run's scores by subject and by subgroup, and the files for a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from cry_experiments.common.folders import atomic_folder
from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.config import Config, split_names
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.reports.latex import needs_unicode
from cry_experiments.reports.pages import format_table, split_estimates
from cry_experiments.reports.paper import DOCUMENT, render_paper_files
from cry_experiments.reports.run import Report
from cry_experiments.reports.subgroups import subgroup_table
from cry_experiments.reports.terminal import Summary
from cry_experiments.tracking.history import find_scored_run
from cry_experiments.tracking.results import rebuild_report
from cry_experiments.workflows.resources import name_launcher_run
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError

_INDEX_FILE = ".cry-report"
"""Lists the files of the report in its folder, so that the next one removes those, and none of the user's."""


@dataclass(frozen=True)
class RunReport(Result):
    """The result of `cry report`.

    Attributes:
        subjects: A row for each subject of the headline part, the worst first.
        subgroups: A row for each subgroup, with the ends of its intervals in columns of their own.
        files: Those that were written for a paper.
        subgroup_estimates: The same rows as `subgroups`, with each interval in one cell.
    """

    run_id: str
    verdict: Verdict
    metrics: dict[str, float]
    subjects: pd.DataFrame
    subgroups: pd.DataFrame
    files: list[Path]
    report: Report = field(repr=False)
    subgroup_estimates: pd.DataFrame = field(repr=False)

    def as_json(self) -> dict[str, object]:
        return super().as_json() | {"subjects": _as_records(self.subjects), "subgroups": _as_records(self.subgroups)}

    def summary(self) -> Summary:
        part_title = self.report.headline_title.lower()
        yield from self.report.summary()
        yield from self._summarise_subjects(part_title)
        yield from self._summarise_subgroups(part_title)
        if self.files:
            yield f"Wrote {count_noun(len(self.files), 'file')} to {self.files[0].parent}. Start with methods.md."
            yield f"For all of it as a PDF, run this in that folder: {self._latex_engine} {DOCUMENT}"
        yield f"Run {self.run_id}"

    @property
    def _latex_engine(self) -> str:
        """XeLaTeX if a name has letters that pdfLaTeX would transliterate."""
        sources = (path.read_text(encoding="utf-8") for path in self.files if path.suffix == ".tex")
        return "xelatex" if any(map(needs_unicode, sources)) else "pdflatex"

    def _summarise_subjects(self, part_title: str) -> Summary:
        errors = self.report.errors
        if errors is None:
            return
        table = errors.subject_table()
        if table.empty:
            yield errors.sentence
            return

        if len(table) == len(self.subjects):
            yield f"\nBy subject ({part_title}), the worst first"
        else:
            yield f"\nBy subject ({part_title}), the worst {len(table)} of {len(self.subjects):,}; --out writes all"
        yield table

    def _summarise_subgroups(self, part_title: str) -> Summary:
        if self.subgroup_estimates.empty:
            return
        for column, rows in self.subgroup_estimates.groupby("Column", sort=False):
            yield f"By {column} ({part_title})"
            yield format_table(rows.drop(columns=["Column", "Note"]))
            for row in rows.itertuples():
                if row.Note:
                    yield f"  {row.Subgroup}: {row.Note}."


def report(
    run_id: str, config: Config, by: str | Sequence[str] | None, out: str | Path | None, force: bool
) -> RunReport:
    """Report a scored run by subject and by the columns in `by`. With `out`, write the files for a paper there."""
    name_launcher_run("report")
    record = find_scored_run(run_id)
    run_report = rebuild_report(record, config.positive, config.prevalence)
    assessment = run_report.assessment
    columns = {casefold(name): name for name in split_names(by)}  # each once, however it is typed
    subgroups = subgroup_table(assessment, list(columns.values()))

    files = []
    if out is not None:
        files = _write_files(render_paper_files(record, run_report, subgroups), Path(out).expanduser(), force)
    return RunReport(
        run_id=record.id,
        verdict=assessment.verdict,
        metrics=assessment.metrics(),
        subjects=run_report.errors.subjects if run_report.errors else pd.DataFrame(),
        subgroups=split_estimates(subgroups),
        files=files,
        report=run_report,
        subgroup_estimates=subgroups,
    )


def _as_records(table: pd.DataFrame) -> list[dict[str, object]]:
    """Return the rows as JSON can hold them, with None for a missing value."""
    return table.astype(object).where(table.notna(), None).to_dict("records")


def _write_files(files: Mapping[str, bytes], folder: Path, force: bool) -> list[Path]:
    try:
        with atomic_folder(folder, merge=True) as unfinished:
            index = folder / _INDEX_FILE
            earlier = index.read_text(encoding="utf-8").splitlines() if index.exists() else []
            replaced = sorted(path for path in folder.glob("*") if path.name.casefold() in {*files, *earlier})
            if replaced and not force:
                raise InputError(
                    f"{folder} has {abbreviate(path.name for path in replaced)} already. "
                    "Give --out a new folder, or add --force to replace them."
                )

            (unfinished / _INDEX_FILE).write_text("".join(f"{name}\n" for name in files), encoding="utf-8")
            for name, content in files.items():
                (unfinished / name).write_bytes(content)
            for path in replaced:  # last, so that a full disk leaves the earlier report whole
                if path.name not in files:
                    path.unlink()
    except OSError as error:
        raise InputError(f"Can't write the report to {folder}: {error.strerror}.") from error
    return [folder / name for name in files]
