"""`cry audit`: says whether a corpus can support a claim about unseen infants."""

from dataclasses import dataclass, field

import pandas as pd

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.text import format_csv
from cry_experiments.config import Config
from cry_experiments.data.corpus import Corpus, load_corpus
from cry_experiments.data.manifest import Conflicting
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.confounds import ConfoundCheck
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.subjects import name_score
from cry_experiments.evaluation.task import score_predictions, task_from_labels
from cry_experiments.models import load_model
from cry_experiments.options import DEFAULT_FOLDS
from cry_experiments.reports.audit import AuditReport, Findings
from cry_experiments.reports.description import format_score
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.splitting.folds import make_folds
from cry_experiments.tracking.restating import restate_other_runs
from cry_experiments.tracking.runs import REPORT_FILE, new_run
from cry_experiments.tracking.verdicts import shortcuts_fingerprint
from cry_experiments.training.checks import add_shortcuts, find_subject_doubt
from cry_experiments.training.conditions import add_matched_test_if_needed
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.variants import Variant, score_variants
from cry_experiments.workflows.resources import make_feature_spec, make_workers
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError


@dataclass(frozen=True)
class Audit(Result):
    """The result of `cry audit`.

    Attributes:
        duplicate_groups: How many recordings are present more than once.
        conflicting_groups: How many of those have different labels.
        leaked_subjects: How many subjects are on both sides of the corpus's own partition or folds.
        unusable: How many clips can't be used.
        metrics: The scores of a quick model, by clip and by subject, and those of the shortcuts.
    """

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
        for line in self.report.concerns() + self.report.notes:
            yield f"- {line}"
        if self.report.quick_scores:
            yield f"\n{self.report.quick_model}:"
            yield self.report.quick_table().iloc[:, :3]
        yield f"Run {self.run_id}. Its report is {self.report_path}"


def audit(config: Config) -> Audit:
    """Audit a corpus, and log the findings as a run."""
    corpus = load_corpus(config, make_feature_spec(config), open_feature_store(make_workers(config)))
    with new_run(f"audit {corpus.source.name}", "audit", config.experiment).ending() as run:
        resolved = {"data": corpus.source.data, "features": corpus.spec.features, "model": None}
        run.log_params(config.model_copy(update=resolved).options())
        run.log_corpus(corpus, "audit", corpus.skipped)

        report = build_audit_report(corpus, config)
        metric = task_from_labels(corpus.clips["label"]).metric
        metrics = {f"{metric}_by_{split}": scores.score.value for split, scores in report.quick_scores.items()}
        if report.check:
            score_name = name_score(metric, report.check.model.unit)
            run.tag(RunTags(score=format_score(f"quick model's {score_name}", report.check.model.score)))
            metrics |= report.check.metrics(score_name)
            metrics |= ConfoundCheck(report.quick_scores.get("subject") or report.quick_scores["clip"]).metrics(metric)
        if report.objection:  # an audit has no verdict, so a high score would look like good news
            run.tag(RunTags(score=f"Can't support a claim: {report.objection}"))
        counts = report.findings.counts() | {"unusable": len(report.unusable)}

        run.log_metrics({**counts, **metrics})
        run.log_files({REPORT_FILE: report.html(), "duplicates.csv": format_csv(report.findings.duplicates)})
        run.describe(report.sentence, report.concerns() + report.notes)
        if "subject" in report.quick_scores:  # the shortcuts found by subject hold for every run on the corpus
            predictions = report.quick_scores["subject"].predictions
            run.log_files({"predictions.parquet": predictions.to_parquet(index=False)})
            assessment = Assessment(predictions, "subject", doubt=report.doubt)
            run.tag(RunTags(shortcuts=shortcuts_fingerprint(assessment)))
    restate_other_runs(run.id)
    return Audit(run.id, **counts, metrics=metrics, report=report, report_path=run.locate_artifact(REPORT_FILE))


def build_audit_report(corpus: Corpus, config: Config) -> AuditReport:
    """Count a corpus's faults and score a quick model on it, without logging anything."""
    return AuditReport(
        corpus=corpus.source.title,
        findings=Findings(pd.concat([corpus.clips, corpus.conflicting])),
        unusable=[skipped for skipped in corpus.skipped if not isinstance(skipped, Conflicting)],
        features=str(corpus.spec.features),
        quick_scores=_score_quick_model(corpus, config),
        notes=corpus.all_notes([]),
        doubt=find_subject_doubt(corpus, config),
    )


def _score_quick_model(corpus: Corpus, config: Config) -> dict[str, Scores]:
    """Score `linear_svc` by clip and by subject, as far as that can be done. The test part is left untouched."""
    workers = make_workers(config)
    jobs = _make_quick_jobs(corpus, config)
    variants = {split: Variant.of(job) for split, job in jobs.items()}
    scored = score_variants(variants, corpus.features, workers.at_most(DEFAULT_FOLDS), "Scoring a quick model")

    predictions = {split: variant.predictions for split, variant in scored.items()}
    if "subject" in jobs:
        predictions["subject"] = add_matched_test_if_needed(
            predictions["subject"], jobs["subject"], corpus.spec, workers
        )
    return {split: score_predictions(table) for split, table in predictions.items()}


def _make_quick_jobs(corpus: Corpus, config: Config) -> dict[str, FoldJob]:
    """Return a job for each way in which the corpus can be split."""
    clips = corpus.clips[corpus.clips["partition"] != "test"].assign(fold="")
    # By subject, an audit takes the folds of the search that it is part of, so that the two can't disagree.
    configs = {"clip": Config.model_validate({"test_size": config.test_size}), "subject": config}
    jobs = {}
    for split, split_config in configs.items():
        try:
            folds = add_shortcuts(make_folds(clips, split_config.model_copy(update={"split": split})), corpus, config)
        except InputError:
            continue
        jobs[split] = FoldJob(load_model("linear_svc", {}), folds)
    return jobs
