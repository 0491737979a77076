"""`cry curve`: a model's score against the number of training subjects."""

from dataclasses import dataclass, field, replace
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd

from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.reports.curve import CurvePoint, CurveReport, Unit
from cry_experiments.reports.description import format_score
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.splitting.folds import Folds, NestedSubsets
from cry_experiments.tracking.results import log_config
from cry_experiments.tracking.runs import REPORT_FILE, Run, new_run
from cry_experiments.training.conditions import add_matched_test_if_needed
from cry_experiments.training.variants import Variant
from cry_experiments.workflows.experiment import Experiment, require_from_scratch
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError

DEFAULT_WIDTH = 0.1
_REPEATS_BY_SHARE = {1 / 8: 3, 1 / 4: 3, 1 / 2: 3, 3 / 4: 2}
"""For each share of the training subjects, how many subsets are drawn. Small ones differ more, and cost less."""

_Draw = list[NestedSubsets]
"""The subsets of each fold, in one repeat."""


@dataclass(frozen=True)
class LearningCurve(Result):
    """The result of `cry curve`.

    Attributes:
        points: For each training size, its score and interval.
        interval_width: The width of the 95% interval when all subjects are trained on.
        target_width: The width that was asked for.
        subjects_needed: How many scored subjects would give that width, or None if that can't be told.
    """

    run_id: str
    points: list[dict[str, Any]]
    interval_width: float
    target_width: float
    subjects_needed: int | None
    report: CurveReport = field(repr=False)
    notes: list[str] = field(repr=False)
    report_path: str = field(repr=False)

    def summary(self) -> Summary:
        yield Headline(f"\n{self.report.sentence}")
        yield self.report.display_table()
        yield self.report.sample_size
        yield from self.notes
        yield f"Run {self.run_id}. The plot is in {self.report_path}"


def curve(config: Config, width: float | None = None) -> LearningCurve:
    """Cross-validate a model on growing subsets of its training subjects, and log the curve as a run."""
    if width is None:
        width = DEFAULT_WIDTH
    if not (isinstance(width, int | float) and 0.001 <= width < 1):
        raise InputError(f"--width is {width!r}. Give a number from 0.001 to under 1: 0.1 means a score ± 0.05.")

    experiment = Experiment.of(require_from_scratch(config))
    draws = _draw_subsets(experiment.folds, experiment.config.seed)
    with new_run(f"curve {experiment.run_name(config.preset)}", "curve", config.experiment).ending() as run:
        log_config(run, experiment.config)
        run.log_corpus(experiment.corpus, "training", experiment.skipped)

        title = f"{experiment.model.short_name} on {experiment.corpus.source.title}"
        report = CurveReport(title, _score_points(experiment, draws), _training_unit(experiment.folds), width)
        notes = experiment.notes
        if experiment.folds.has_test:
            notes.append("The test part is not used.")
        _log_curve(run, report, notes)

        points = report.table().to_dict("records")
        path = run.locate_artifact(REPORT_FILE)
        return LearningCurve(run.id, points, report.width, width, report.needed, report, notes, path)


def _training_unit(folds: Folds) -> Unit:
    """Return the column of the clips whose values the curve counts."""
    return "subject" if folds.kind == "subject" else "recording"


def _draw_subsets(folds: Folds, seed: int) -> dict[int, list[_Draw]]:
    """Return the repeats for each number of training groups. The last number is enough for all of any fold's."""
    rng = np.random.default_rng(seed)
    draws = []
    for _ in range(max(_REPEATS_BY_SHARE.values())):
        draws.append([NestedSubsets.drawn(folds, fold, rng) for fold in folds.numbers])

    min_size = max(subsets.fewest for draw in draws for subsets in draw)
    available = [len(subsets.order) for subsets in draws[0]]
    if min_size >= min(available):
        raise InputError(
            f"A fold trains on only {count_noun(min(available), _training_unit(folds))} or groups of them, "
            f"and a curve's first point takes {min_size}. Give more of them, more --folds, or fewer --classes."
        )

    draws_by_size = {}
    for share, repeats in _REPEATS_BY_SHARE.items():
        size = max(round(share * min(available)), min_size)
        draws_by_size[size] = draws[:repeats]
    draws_by_size[max(available)] = draws[:1]
    return draws_by_size


def _score_points(experiment: Experiment, draws_by_size: dict[int, list[_Draw]]) -> list[CurvePoint]:
    """Score a variant for each size and repeat, and return a point for each size."""
    variants = {}
    for size, draws in draws_by_size.items():
        for repeat, draw in enumerate(draws):
            jobs = [replace(experiment.job, folds=subsets.first(size), fold=subsets.fold) for subsets in draw]
            variants[size, repeat] = Variant(jobs)
    scored = experiment.score_variants(variants, f"Training at {count_noun(len(draws_by_size), 'size')}")

    points = []
    for size, draws in draws_by_size.items():
        names = [(size, repeat) for repeat in range(len(draws))]
        training_sets = [job.folds.training(job.fold) for name in names for job in variants[name].jobs]
        subjects = mean(clips[_training_unit(experiment.folds)].nunique() for clips in training_sets)
        clips = mean(len(clips) for clips in training_sets)
        points.append(CurvePoint(round(subjects), round(clips), [scored[name].assessment for name in names]))

    # The last point has all training subjects, so it gets the verdict that `cry train` would give it.
    points[-1] = replace(points[-1], repeats=[_add_matched_test(experiment, points[-1].repeats[0])])
    return points


def _add_matched_test(experiment: Experiment, assessment: Assessment) -> Assessment:
    without_test_part = replace(experiment.folds, clips=experiment.folds.development)
    job = replace(experiment.job, folds=without_test_part)
    predictions = add_matched_test_if_needed(assessment.predictions, job, experiment.corpus.spec, experiment.workers)
    return experiment.assess([predictions])


def _log_curve(run: Run, report: CurveReport, notes: list[str]) -> None:
    predictions = []
    for point in report.points:
        for repeat, assessment in enumerate(point.repeats, start=1):
            predictions.append(assessment.predictions.assign(training_size=point.subjects, repeat=repeat))
    files: dict[str, str | bytes] = {
        "curve.csv": format_csv(report.table()),
        "curve.png": report.plot(),
        "predictions.parquet": pd.concat(predictions).to_parquet(index=False),
        REPORT_FILE: report.html(notes),
    }
    run.log_files(files)

    for point in report.points:
        run.log_metrics(point.metrics("curve"), step=point.subjects)
    metrics = {"interval_width": report.width, "target_width": report.target_width}
    if report.needed is not None:
        metrics["subjects_needed"] = report.needed
    run.log_metrics(metrics)
    score = format_score(f"curve_{report.assessment.score_name}", report.points[-1].score)
    run.tag(RunTags(split=report.assessment.split, score=score))
    run.describe(f"{report.sentence} {report.sample_size}")
