"""`cry pairwise`: a model on every pair of classes, and on growing sets of classes."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import pandas as pd

from cry_experiments.common.progress import progress_bar
from cry_experiments.common.text import abbreviate, casefold, count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.evaluation.assessment import describe_doubts
from cry_experiments.reports.pages import render_page
from cry_experiments.reports.pairs import PairwiseReport, SubsetResult
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Summary
from cry_experiments.tracking.results import log_config, log_skipped
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.checks import add_shortcuts
from cry_experiments.training.fold_jobs import FINAL, FoldJob
from cry_experiments.training.pool import open_pool
from cry_experiments.workflows.experiment import Experiment, require_from_scratch
from cry_experiments.workflows.result import Result


@dataclass(frozen=True)
class PairwiseScores(Result):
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
    experiment = Experiment.of(require_from_scratch(config)).of_classes("pairwise")
    with new_run(f"pairwise {experiment.run_name(config.preset)}", "pairwise", config.experiment).ending() as run:
        return pairwise_in(run, experiment)


def subset_jobs(experiment: Experiment) -> dict[tuple[str, ...], list[FoldJob]]:
    """Each subset keeps its clips' places in the whole corpus's split. With a test part, only that is scored."""
    folds = experiment.folds
    has_test = folds.has_test
    numbers = [FINAL] if has_test else [FINAL, *folds.numbers]
    scorable = set(pd.concat(map(folds.held_out, [FINAL] if has_test else folds.numbers))["label"])
    asked = [casefold(name) for name in experiment.config.classes or folds.classes]
    classes = sorted(scorable, key=lambda name: asked.index(casefold(name)))
    subsets = [*combinations(classes, 2), *(tuple(classes[:size]) for size in range(3, len(classes) + 1))]
    splits = {subset: add_shortcuts(folds.only(subset), experiment.corpus, experiment.config) for subset in subsets}
    return {
        subset: [replace(experiment.job, operating_point=None, folds=own, fold=fold) for fold in numbers]
        for subset, own in splits.items()
    }


def pairwise_in(run: Run, experiment: Experiment) -> PairwiseScores:
    log_config(run, experiment.config)
    run.log_corpus(experiment.corpus, "training")
    log_skipped(run, experiment.skipped)
    scores = _score(experiment)

    left_out = [name for name in experiment.folds.classes if name not in scores.classes]
    notes = experiment.notes + describe_doubts(result.assessment for result in scores.results)
    notes += [f"Left out, because none of their clips can be scored: {abbreviate(left_out)}."] if left_out else []
    uars = [pair.assessment.headline.score.value for pair in scores.pairs]
    title = f"{experiment.model.short_name} on {experiment.corpus.source.title}"
    sentence = f"Over {count_noun(len(uars), 'pair')}, {title} has UARs from {min(uars):.3f} to {max(uars):.3f}; chance is 0.5."

    rows = [result.row() for result in scores.results]
    predictions = [result.assessment.predictions.assign(classes=", ".join(result.classes)) for result in scores.results]
    files: dict[str, str | bytes] = {
        "pairwise.csv": format_csv(pd.DataFrame(rows)),
        "pairwise_matrix.png": scores.matrix_plot(),
        "growing_sets.png": scores.growing_plot(),
        "predictions.parquet": pd.concat(predictions).to_parquet(index=False),
        "report.html": render_page(f"Pairs of classes: {title}", sentence, notes, scores.sections()),
    }
    run.log_files(files)
    run.log_metrics({f"pair_uar/{' - '.join(pair.classes)}": uar for pair, uar in zip(scores.pairs, uars, strict=True)})
    run.tag(RunTags(split=experiment.folds.kind))
    run.describe(sentence)
    return PairwiseScores(run.id, rows, scores, notes, run.locate_artifact("report.html"))


def _score(experiment: Experiment) -> PairwiseReport:
    jobs = subset_jobs(experiment)
    flat = [job for subset in jobs.values() for job in subset]
    scored: list[SubsetResult] = []
    with (
        open_pool(experiment.corpus.features, experiment.fit_workers.at_most(len(flat))) as pool,
        progress_bar(f"Scoring {count_noun(len(jobs), 'set')} of classes") as advance,
    ):
        fits = pool.run(flat)
        for classes, subset in jobs.items():
            advance(len(scored), len(jobs))
            final, *folds = (next(fits) for _ in subset)
            assessment = experiment.assess(fit.predictions for fit in (*folds, final))
            scored.append(SubsetResult(classes, assessment, final.seconds, final.converged))
        advance(len(jobs), len(jobs))
    return PairwiseReport(max(jobs, key=len), scored)
