"""`cry pairwise`: a model on every pair of classes, and on growing sets of classes."""

from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import pandas as pd

from cry_experiments.config import resolve_config
from cry_experiments.evaluation.assessment import Assessment, doubts
from cry_experiments.evaluation.pages import sectioned_page
from cry_experiments.evaluation.pairs import Pairwise, SubsetResult
from cry_experiments.terminal import progress_bar, results, table
from cry_experiments.text import count, folded, some, spreadsheet_csv
from cry_experiments.tracking.results import log_config, log_skipped
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.folds import FINAL, Plan
from cry_experiments.training.pool import open_pool
from cry_experiments.training.shortcuts import with_shortcuts
from cry_experiments.workflows._outcome import Outcome
from cry_experiments.workflows._setup import Setup, from_scratch
from cry_experiments.workflows._workers import workers_for


@dataclass(frozen=True)
class PairwiseScores(Outcome):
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
    experiment: str | None = None,
    **options: Any,
) -> PairwiseScores:
    setup = Setup.of(from_scratch(resolve_config(model, **options)), workers_for(jobs, cluster), device)
    with new_run(f"pairwise {setup.run_name(options.get('preset'))}", "pairwise", experiment).ending() as run:
        return pairwise_in(run, setup)


def subset_plans(setup: Setup) -> dict[tuple[str, ...], list[Plan]]:
    """Each subset keeps its clips' places in the whole corpus's split. With a test part, only that is scored."""
    split = setup.split
    has_test = split.has_test
    folds = [FINAL] if has_test else [FINAL, *split.folds]
    scorable = set(pd.concat(map(split.held_out, [FINAL] if has_test else split.folds))["label"])
    asked = [folded(name) for name in setup.config.classes or split.classes]
    classes = sorted(scorable, key=lambda name: asked.index(folded(name)))
    subsets = [*combinations(classes, 2), *(tuple(classes[:size]) for size in range(3, len(classes) + 1))]
    splits = {subset: with_shortcuts(split.only(subset), setup.corpus, setup.config) for subset in subsets}
    return {subset: [replace(setup.plan, split=own, fold=fold) for fold in folds] for subset, own in splits.items()}


def pairwise_in(run: Run, setup: Setup) -> PairwiseScores:
    log_config(run, setup.config)
    run.log_corpus(setup.corpus, "training")
    log_skipped(run, setup.skipped)
    scores = _score(setup)

    left_out = [name for name in setup.split.classes if name not in scores.classes]
    notes = setup.notes + doubts(result.assessment for result in scores.results)
    notes += [f"Left out, because none of their clips can be scored: {some(left_out)}."] if left_out else []
    uars = [pair.assessment.headline.uar.value for pair in scores.pairs]
    title = f"{setup.model.name} on {setup.corpus.source.title}"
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
    run.set_tags({"cry.split": setup.split.kind})
    run.describe(sentence)
    return PairwiseScores(run.id, rows, scores, notes)


def _score(setup: Setup) -> Pairwise:
    plans = subset_plans(setup)
    flat = [plan for subset in plans.values() for plan in subset]
    scored: list[SubsetResult] = []
    with (
        open_pool(setup.corpus.features, setup.fitters.at_most(len(flat))) as pool,
        progress_bar(f"Scoring {count(len(plans), 'set')} of classes") as advance,
    ):
        fits = pool.run(flat)
        for classes, subset in plans.items():
            advance(len(scored), len(plans))
            final, *folds = (next(fits) for _ in subset)
            predictions = pd.concat([fit.predictions for fit in (*folds, final)], ignore_index=True)
            scored.append(
                SubsetResult(
                    classes,
                    Assessment(predictions, setup.split.kind, doubt=setup.split.doubt),
                    final.seconds,
                    final.converged,
                )
            )
        advance(len(plans), len(plans))
    return Pairwise(max(plans, key=len), scored)
