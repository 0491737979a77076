"""Runs on the same folds, ranked, each with its paired difference from the best."""

from collections.abc import Sequence
from dataclasses import dataclass

from cry_experiments.evaluation.intervals import Estimate, SubjectCounts, difference_interval
from cry_experiments.reports.figures import BLUE, GREY, ORANGE, canvas, drawable, png


@dataclass(frozen=True)
class Standing:
    name: str
    score: Estimate
    difference: Estimate


def standings(names: Sequence[str], counts: Sequence[SubjectCounts]) -> list[Standing]:
    best = max(counts, key=lambda subject_counts: subject_counts.score)
    return [
        Standing(name, subject_counts.interval(), difference_interval(subject_counts, best))
        for name, subject_counts in zip(names, counts, strict=True)
    ]


def leaderboard_plot(ranked: Sequence[Standing], chance: float, title: str, metric: str) -> bytes:
    with canvas(10, 1.5 + 0.32 * len(ranked)) as figure:
        scores, differences = figure.subplots(1, 2, sharey=True)
        for row, standing in enumerate(ranked):
            for axes, estimate, colour in ((scores, standing.score, BLUE), (differences, standing.difference, ORANGE)):
                axes.plot([estimate.low, estimate.high], [row, row], color=colour)
                axes.plot(estimate.value, row, "o", color=colour)
        scores.set_yticks(range(len(ranked)), [drawable(standing.name, 44) for standing in ranked])
        scores.axvline(chance, color=GREY, linestyle=":")
        differences.axvline(0, color=GREY, linestyle=":")
        scores.set(xlabel=f"Cross-validated {metric}, 95% interval (dotted: chance)", ylim=(len(ranked) - 0.5, -0.5))
        differences.set(xlabel="Paired difference from the best, 95% interval")
        figure.suptitle(drawable(title, 100))
        return png(figure)
