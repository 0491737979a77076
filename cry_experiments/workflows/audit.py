"""`cry audit`: says whether a corpus can support a claim."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cry_experiments.config import resolve_config
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.loading import build_corpus, list_clips, measure_clips
from cry_experiments.data.sources import locate
from cry_experiments.evaluation.confounds import shortcuts_of
from cry_experiments.evaluation.findings import Findings
from cry_experiments.progress import results, table
from cry_experiments.reports.audit import AuditReport
from cry_experiments.text import spreadsheet_csv
from cry_experiments.tracking.results import log_skipped
from cry_experiments.tracking.runs import new_run
from cry_experiments.training.checks import doubt_about
from cry_experiments.training.probes import probe_splits, quick_score
from cry_experiments.training.shortcuts import with_shortcuts
from cry_experiments.workflows.census import corpus_notes, show_census
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.workers import workers_for


@dataclass(frozen=True)
class Audit(Result):
    run_id: str
    clips: int
    subjects: int
    duplicate_groups: int
    conflicting_groups: int
    leaked_subjects: int
    unusable: int
    metrics: dict[str, float]
    report: AuditReport = field(repr=False)

    def show(self) -> None:
        results.print(self.report.sentence, style="bold")
        for line in self.report.concerns() + self.report.notes:
            results.print(f"- {line}")
        quick = self.report.quick_table().iloc[:, :3]
        results.print(table(list(quick.columns), quick.itertuples(index=False)))
        results.print(f"The details are in report.html of run {self.run_id}. Next: cry ui", soft_wrap=True)


def audit(
    *, jobs: int | None = None, cluster: str | None = None, experiment: str | None = None, **options: Any
) -> Audit:
    config, workers = resolve_config(**options), workers_for(jobs, cluster)
    source = locate(config.data)
    measured = measure_clips(list_clips(source, config), FeatureSpec.of(config), workers)
    corpus = build_corpus(source, measured, workers)
    show_census(corpus)
    with new_run(f"audit {source.name}", "audit", experiment).ending() as run:
        run.log_params(config.model_dump(include={"data", "label", "classes", "subject_pattern", "label_pattern"}))
        run.log_corpus(corpus, "audit")
        log_skipped(run, corpus.skipped)

        findings = Findings(pd.concat([corpus.clips, corpus.conflicting]))
        splits = {by: with_shortcuts(split, corpus, config) for by, split in probe_splits(corpus).items()}
        quick = {by: quick_score(corpus, split, workers) for by, split in splits.items()}
        shortcuts = (
            {own.name: own.scores for own in shortcuts_of(quick.get("subject") or quick["clip"])} if quick else {}
        )
        notes, doubt = corpus_notes(corpus, []), doubt_about(corpus, config)
        report = AuditReport(source.title, findings, measured.skipped, shortcuts, quick, notes, doubt)
        metrics = {f"uar_by_{by}": scores.uar.value for by, scores in quick.items()}
        metrics |= {f"shortcut_uar/{name}": scores.uar.value for name, scores in shortcuts.items()}
        counts = findings.counts() | {"unusable": len(measured.skipped)}

        run.log_metrics({**counts, **metrics})
        run.log_files({"report.html": report.html(), "duplicates.csv": spreadsheet_csv(findings.duplicates)})
        run.describe(" ".join([report.sentence, *report.concerns()]))
    return Audit(run.id, **counts, metrics=metrics, report=report)
