"""`cry audit`: says whether a corpus can support a claim."""

from dataclasses import dataclass, field

import pandas as pd

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.text import format_csv
from cry_experiments.config import DEFAULT_FOLDS, Config
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.loading import load_corpus
from cry_experiments.data.manifest import Conflicting
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.findings import Findings
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.task import score_predictions, task_from_labels
from cry_experiments.models import load_model
from cry_experiments.reports.audit import AuditReport
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.splitting.folds import make_folds
from cry_experiments.tracking.restating import restate_other_runs
from cry_experiments.tracking.results import log_skipped
from cry_experiments.tracking.runs import new_run
from cry_experiments.tracking.verdicts import shortcuts_fingerprint
from cry_experiments.training.checks import add_shortcuts, find_subject_doubt
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.matching import add_matched_test_if_needed
from cry_experiments.training.pool import open_pool
from cry_experiments.workflows.resources import make_feature_spec, make_workers
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers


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
    report_path: str = field(repr=False)

    def summary(self) -> Summary:
        yield Headline(self.report.sentence)
        yield from (f"- {line}" for line in self.report.concerns() + self.report.notes)
        if self.report.quick:
            yield f"\n{self.report.quick_model}:"
            yield self.report.quick_table().iloc[:, :3]
        yield f"Run {self.run_id}. Its report is {self.report_path}"


def audit(config: Config) -> Audit:
    corpus = load_corpus(config, make_feature_spec(config), open_feature_store(make_workers(config)))
    with new_run(f"audit {corpus.source.name}", "audit", config.experiment).ending() as run:
        resolved = {"data": corpus.source.data, "features": corpus.spec.features, "model": None}
        run.log_params(config.model_copy(update=resolved).options())
        run.log_corpus(corpus, "audit")
        log_skipped(run, corpus.skipped)

        report, metric = build_audit_report(corpus, config), task_from_labels(corpus.clips["label"]).metric
        metrics = {f"{metric}_by_{by}": scores.score.value for by, scores in report.quick.items()}
        metrics |= report.check.metrics(metric) if report.check else {}
        counts = report.findings.counts() | {"unusable": len(report.unusable)}

        run.log_metrics({**counts, **metrics})
        run.log_files({"report.html": report.html(), "duplicates.csv": format_csv(report.findings.duplicates)})
        run.describe(report.sentence, report.concerns() + report.notes)
        if by_subject := report.quick.get("subject"):  # its shortcuts hold for every run on the corpus
            run.log_files({"predictions.parquet": by_subject.predictions.to_parquet(index=False)})
            run.tag(
                RunTags(
                    shortcuts=shortcuts_fingerprint(Assessment(by_subject.predictions, "subject", doubt=report.doubt))
                )
            )
    restate_other_runs(run.id)
    return Audit(run.id, **counts, metrics=metrics, report=report, report_path=run.locate_artifact("report.html"))


def build_audit_report(corpus: Corpus, config: Config) -> AuditReport:
    return AuditReport(
        corpus.source.title,
        Findings(pd.concat([corpus.clips, corpus.conflicting])),
        [skipped for skipped in corpus.skipped if not isinstance(skipped, Conflicting)],
        str(corpus.spec.features),
        _quick_scores(corpus, config, make_workers(config)),
        corpus.all_notes([]),
        find_subject_doubt(corpus, config),
    )


def _quick_scores(corpus: Corpus, config: Config, workers: Workers) -> dict[str, Scores]:
    """Scores `linear_svc` by clip, and by subject where that can be done. The corpus's test part is left untouched."""
    clips, jobs, predictions = corpus.clips[corpus.clips["partition"] != "test"].assign(fold=""), {}, {}
    with open_pool(corpus.features, workers.at_most(DEFAULT_FOLDS)) as pool:
        for by in ("clip", "subject"):
            # By subject it takes the folds of the search that it is part of, so that the two can't disagree.
            split = config if by == "subject" else Config(test_size=config.test_size)
            try:
                folds = add_shortcuts(make_folds(clips, split.model_copy(update={"split": by})), corpus, config)
            except InputError:
                continue
            jobs[by] = FoldJob(load_model("linear_svc", {}), folds)
            fits = pool.run([jobs[by].of_fold(fold) for fold in folds.numbers])
            predictions[by] = pd.concat([fit.predictions for fit in fits], ignore_index=True)
    if "subject" in jobs:
        predictions["subject"] = add_matched_test_if_needed(
            predictions["subject"], jobs["subject"], corpus.spec, workers
        )
    return {by: score_predictions(table) for by, table in predictions.items()}
