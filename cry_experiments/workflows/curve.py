"""`cry curve`: a model's score against the number of training subjects."""

from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import mean
from typing import Any

import numpy as np
import pandas as pd

from cry_experiments.common.progress import progress_bar
from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.config import Config
from cry_experiments.reports.curve import CurvePoint, CurveReport
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.splitting.folds import Folds
from cry_experiments.splitting.subsets import NestedSubsets
from cry_experiments.tracking.results import log_config, log_skipped
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.training.matching import add_matched_test_if_needed
from cry_experiments.training.pool import open_pool
from cry_experiments.workflows.experiment import Experiment, require_from_scratch
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError

DEFAULT_WIDTH = 0.1
_REPEATS = {1 / 8: 3, 1 / 4: 3, 1 / 2: 3, 3 / 4: 2}
"""For each share of the training subjects, how many subsets are drawn. Small ones differ more, and cost less."""

_Draw = list[NestedSubsets]
"""The subsets of each fold, in one repeat."""


@dataclass(frozen=True)
class LearningCurve(Result):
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
        yield self.report.shown_table()
        yield self.report.sample_size
        yield from self.notes
        yield f"Run {self.run_id}. The plot is in {self.report_path}"


def curve(config: Config, width: float | None = None) -> LearningCurve:
    width = DEFAULT_WIDTH if width is None else width
    if not (isinstance(width, int | float) and 0.001 <= width < 1):
        raise InputError(f"--width is {width!r}. Give a number from 0.001 to under 1: 0.1 means a score ± 0.05.")
    experiment = Experiment.of(require_from_scratch(config))
    folds = experiment.folds
    draws = _draws_by_size(folds, experiment.config.seed)
    with new_run(f"curve {experiment.run_name(config.preset)}", "curve", config.experiment).ending() as run:
        log_config(run, experiment.config)
        run.log_corpus(experiment.corpus, "training")
        log_skipped(run, experiment.skipped)
        title = f"{experiment.model.short_name} on {experiment.corpus.source.title}"
        report = CurveReport(title, _points(experiment, draws), _unit(folds), width)
        notes = experiment.notes + (["The test part is not used."] if folds.has_test else [])
        _log(run, report, notes)
        points = report.table().to_dict("records")
        path = run.locate_artifact("report.html")
        return LearningCurve(run.id, points, report.width, width, report.needed, report, notes, path)


def _unit(folds: Folds) -> str:
    return "subject" if folds.kind == "subject" else "recording"


def _draws_by_size(folds: Folds, seed: int) -> dict[int, list[_Draw]]:
    """Gives the repeats for each number of training groups. The last number is enough for all of any fold's."""
    rng = np.random.default_rng(seed)
    draws = [[NestedSubsets.drawn(folds, fold, rng) for fold in folds.numbers] for _ in range(max(_REPEATS.values()))]
    fewest = max(subsets.fewest for draw in draws for subsets in draw)
    available = [len(subsets.order) for subsets in draws[0]]
    if fewest >= min(available):
        raise InputError(
            f"A fold trains on only {count_noun(min(available), _unit(folds))} or groups of them, and a curve's first point "
            f"takes {fewest}. Give more of them, more --folds, or fewer --classes."
        )
    sizes = {max(round(share * min(available)), fewest): repeats for share, repeats in _REPEATS.items()}
    return {size: draws[:repeats] for size, repeats in sizes.items()} | {max(available): draws[:1]}


def _points(experiment: Experiment, draws: dict[int, list[_Draw]]) -> list[CurvePoint]:
    folds, points, done = experiment.folds, [], 0
    total = len(folds.numbers) * sum(map(len, draws.values()))
    with (
        open_pool(experiment.corpus.features, experiment.fit_workers.at_most(total)) as pool,
        progress_bar(f"Training at {count_noun(len(draws), 'size')}") as advance,
    ):
        for size, repeats in draws.items():
            jobs = [replace(experiment.job, folds=own.first(size), fold=own.fold) for draw in repeats for own in draw]
            fits, assessments = pool.run(jobs), []
            for draw in repeats:
                advance(done, total)
                assessments.append(experiment.assess(fit.predictions for fit in islice(fits, len(draw))))
                done += len(draw)
            trained = [job.folds.training(job.fold) for job in jobs]
            subjects = mean(clips[_unit(folds)].nunique() for clips in trained)
            points.append(CurvePoint(round(subjects), round(mean(map(len, trained))), assessments))
        advance(total, total)
    # The last point has all training subjects, so it gets the verdict that `cry train` would give it.
    job = replace(experiment.job, folds=replace(folds, clips=folds.development))
    predictions = add_matched_test_if_needed(
        points[-1].repeats[0].predictions, job, experiment.corpus.spec, experiment.workers
    )
    return [*points[:-1], replace(points[-1], repeats=[experiment.assess([predictions])])]


def _log(run: Run, report: CurveReport, notes: list[str]) -> None:
    predictions = [
        assessment.predictions.assign(training_size=point.subjects, repeat=repeat)
        for point in report.points
        for repeat, assessment in enumerate(point.repeats, start=1)
    ]
    files: dict[str, str | bytes] = {
        "curve.csv": format_csv(report.table()),
        "curve.png": report.plot(),
        "predictions.parquet": pd.concat(predictions).to_parquet(index=False),
        "report.html": report.html(notes),
    }
    run.log_files(files)
    for point in report.points:
        run.log_metrics(point.score.metrics(f"curve_{report.assessment.task.metric}"), step=point.subjects)
    needed = {} if report.needed is None else {"subjects_needed": report.needed}
    run.log_metrics({"interval_width": report.width, "target_width": report.target_width, **needed})
    run.tag(RunTags(split=report.assessment.split))
    run.describe(f"{report.sentence} {report.sample_size}")
