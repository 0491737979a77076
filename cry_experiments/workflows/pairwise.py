"""`cry pairwise`: a model on every pair of classes, and on growing sets of classes."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.evaluation.assessment import describe_doubts
from cry_experiments.reports.description import format_range
from cry_experiments.reports.pairs import PairwiseReport, SubsetResult
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Summary
from cry_experiments.tracking.results import log_config
from cry_experiments.tracking.runs import REPORT_FILE, Run, new_run
from cry_experiments.training.checks import add_shortcuts
from cry_experiments.training.fold_jobs import FINAL
from cry_experiments.training.variants import Variant
from cry_experiments.workflows.experiment import Experiment, require_from_scratch
from cry_experiments.workflows.result import Result


@dataclass(frozen=True)
class PairwiseScores(Result):
    """The result of `cry pairwise`. `subsets` has a row of scores for each pair and each growing set of classes."""

    run_id: str
    subsets: list[dict[str, Any]]
    scores: PairwiseReport = field(repr=False)
    notes: list[str] = field(repr=False)
    report_path: str = field(repr=False)

    def summary(self) -> Summary:
        columns = ("classes", "uar", "chance", "accuracy", "majority_accuracy")
        rows = [[subset[name] for name in columns] for subset in self.subsets]
        yield pd.DataFrame(rows, columns=["Classes", "UAR", "Chance", "Accuracy", "Majority"])
        yield from self.notes
        yield f"Run {self.run_id}. The matrix and the intervals are in {self.report_path}"


def pairwise(config: Config) -> PairwiseScores:
    """Score a model on subsets of the classes, and log the scores as a new run."""
    experiment = Experiment.of(require_from_scratch(config)).require_classes("pairwise")
    with new_run(f"pairwise {experiment.run_name(config.preset)}", "pairwise", config.experiment).ending() as run:
        return pairwise_in_run(run, experiment)


def pairwise_in_run(run: Run, experiment: Experiment) -> PairwiseScores:
    """Score an experiment on subsets of its classes, and log the scores to a run that has been started."""
    log_config(run, experiment.config)
    run.log_corpus(experiment.corpus, "training", experiment.skipped)
    report = _score_subsets(experiment)

    notes = experiment.notes + describe_doubts(result.assessment for result in report.results)
    left_out = [name for name in experiment.folds.classes if name not in report.classes]
    if left_out:
        notes.append(f"Left out, because none of their clips can be scored: {abbreviate(left_out)}.")

    rows = [result.row() for result in report.results]
    predictions = [result.assessment.predictions.assign(classes=result.name) for result in report.results]
    files: dict[str, str | bytes] = {
        "pairwise.csv": format_csv(pd.DataFrame(rows)),
        "pairwise_matrix.png": report.plot_matrix(),
        "growing_sets.png": report.plot_growing_sets(),
        "predictions.parquet": pd.concat(predictions).to_parquet(index=False),
        REPORT_FILE: report.html(notes),
    }
    run.log_files(files)
    run.log_metrics({f"pair_uar/{' - '.join(pair.classes)}": pair.uar for pair in report.pairs})
    score = format_range("pair_uar", [pair.uar for pair in report.pairs])
    run.tag(RunTags(split=experiment.folds.kind, score=score))
    run.describe(report.sentence)
    return PairwiseScores(run.id, rows, report, notes, run.locate_artifact(REPORT_FILE))


def make_class_variants(experiment: Experiment) -> dict[tuple[str, ...], Variant]:
    """Return a variant for each pair of classes, and for the first three classes, the first four and so on.

    Each keeps its clips' places in the whole corpus's split. With a test part, only that is scored.
    """
    folds = experiment.folds
    cv_folds = [] if folds.has_test else folds.numbers
    scored_folds = [FINAL] if folds.has_test else folds.numbers
    scorable = set(pd.concat([folds.held_out(fold) for fold in scored_folds])["label"])
    requested_order = [casefold(name) for name in experiment.config.classes or folds.classes]
    classes = sorted(scorable, key=lambda name: requested_order.index(casefold(name)))
    growing_sets = [tuple(classes[:size]) for size in range(3, len(classes) + 1)]

    variants = {}
    for subset in [*combinations(classes, 2), *growing_sets]:
        subset_folds = add_shortcuts(folds.only(subset), experiment.corpus, experiment.config)
        job = replace(experiment.job, folds=subset_folds, operating_point=None)
        variants[subset] = Variant.of(job, [*cv_folds, FINAL])
    return variants


def _score_subsets(experiment: Experiment) -> PairwiseReport:
    variants = make_class_variants(experiment)
    scored = experiment.score_variants(variants, f"Scoring {count_noun(len(variants), 'set')} of classes")
    results = []
    for classes, variant in scored.items():
        final = variant.fits[FINAL]
        results.append(SubsetResult(classes, variant.assessment, final.seconds, final.converged))
    title = f"{experiment.model.short_name} on {experiment.corpus.source.title}"
    return PairwiseReport(title, max(variants, key=len), results)
