"""`cry pairwise`: a model on every pair of classes, and on growing sets of classes."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import pandas as pd

from cry_experiments.config import resolve_config
from cry_experiments.evaluation.assessment import Assessment, doubts
from cry_experiments.progress import progress_bar, results, table
from cry_experiments.reports.pages import sectioned_page
from cry_experiments.reports.pairs import Pairwise, SubsetResult
from cry_experiments.text import count, folded, some, spreadsheet_csv
from cry_experiments.tracking.results import log_config, log_skipped
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.fold_jobs import FINAL, FoldJob
from cry_experiments.training.pool import open_pool
from cry_experiments.training.shortcuts import with_shortcuts
from cry_experiments.workflows.experiment import Experiment, from_scratch
from cry_experiments.workflows.result import Result
from cry_experiments.workflows.workers import workers_for


@dataclass(frozen=True)
class PairwiseScores(Result):
    run_id: str
    subsets: list[dict[str, Any]]
    scores: Pairwise = field(repr=False)
    notes: list[str] = field(repr=False)

    def show(self) -> None:
        columns = ("classes", "uar", "chance", "accuracy", "majority_accuracy")
        rows = [[subset[name] for name in columns] for subset in self.subsets]
        results.print(table(["Classes", "UAR", "Chance", "Accuracy", "Majority"], rows))
        for note in self.notes:
            results.print(note)
        results.print(f"The matrix and the intervals are in report.html of run {self.run_id}.", soft_wrap=True)


def pairwise(
    model: str = "linear_svc",
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str = "auto",
    experiment_name_: str | None = None,
    **options: Any,
) -> PairwiseScores:
    experiment = Experiment.of(from_scratch(resolve_config(model, **options)), workers_for(jobs, cluster), device)
    with new_run(
        f"pairwise {experiment.run_name(options.get('preset'))}", "pairwise", experiment_name_
    ).ending() as run:
        return pairwise_in(run, experiment)


def subset_jobs(experiment: Experiment) -> dict[tuple[str, ...], list[FoldJob]]:
    """Each subset keeps its clips' places in the whole corpus's split. With a test part, only that is scored."""
    split = experiment.split
    has_test = split.has_test
    folds = [FINAL] if has_test else [FINAL, *split.folds]
    scorable = set(pd.concat(map(split.held_out, [FINAL] if has_test else split.folds))["label"])
    asked = [folded(name) for name in experiment.config.classes or split.classes]
    classes = sorted(scorable, key=lambda name: asked.index(folded(name)))
    subsets = [*combinations(classes, 2), *(tuple(classes[:size]) for size in range(3, len(classes) + 1))]
    splits = {subset: with_shortcuts(split.only(subset), experiment.corpus, experiment.config) for subset in subsets}
    return {subset: [replace(experiment.job, split=own, fold=fold) for fold in folds] for subset, own in splits.items()}


def pairwise_in(run: Run, experiment: Experiment) -> PairwiseScores:
    log_config(run, experiment.config)
    run.log_corpus(experiment.corpus, "training")
    log_skipped(run, experiment.skipped)
    scores = _score(experiment)

    left_out = [name for name in experiment.split.classes if name not in scores.classes]
    notes = experiment.notes + doubts(result.assessment for result in scores.results)
    notes += [f"Left out, because none of their clips can be scored: {some(left_out)}."] if left_out else []
    uars = [pair.assessment.headline.uar.value for pair in scores.pairs]
    title = f"{experiment.model.name} on {experiment.corpus.source.title}"
    sentence = (
        f"Over {count(len(uars), 'pair')}, {title} has UARs from {min(uars):.3f} to {max(uars):.3f}; chance is 0.5."
    )

    rows = [result.row() for result in scores.results]
    predictions = [result.assessment.predictions.assign(classes=", ".join(result.classes)) for result in scores.results]
    files: dict[str, str | bytes] = {
        "pairwise.csv": spreadsheet_csv(pd.DataFrame(rows)),
        "pairwise_matrix.png": scores.matrix_plot(),
        "growing_sets.png": scores.growing_plot(),
        "predictions.parquet": pd.concat(predictions).to_parquet(index=False),
        "report.html": sectioned_page(f"Pairs of classes: {title}", sentence, notes, scores.sections()),
    }
    run.log_files(files)
    run.log_metrics({f"pair_uar/{' - '.join(pair.classes)}": uar for pair, uar in zip(scores.pairs, uars, strict=True)})
    run.set_tags({"cry.split": experiment.split.kind})
    run.describe(sentence)
    return PairwiseScores(run.id, rows, scores, notes)


def _score(experiment: Experiment) -> Pairwise:
    jobs = subset_jobs(experiment)
    flat = [job for subset in jobs.values() for job in subset]
    scored: list[SubsetResult] = []
    with (
        open_pool(experiment.corpus.features, experiment.fit_workers.at_most(len(flat))) as pool,
        progress_bar(f"Scoring {count(len(jobs), 'set')} of classes") as advance,
    ):
        fits = pool.run(flat)
        for classes, subset in jobs.items():
            advance(len(scored), len(jobs))
            final, *folds = (next(fits) for _ in subset)
            predictions = pd.concat([fit.predictions for fit in (*folds, final)], ignore_index=True)
            scored.append(
                SubsetResult(
                    classes,
                    Assessment(predictions, experiment.split.kind, doubt=experiment.split.doubt),
                    final.seconds,
                    final.converged,
                )
            )
        advance(len(jobs), len(jobs))
    return Pairwise(max(jobs, key=len), scored)
