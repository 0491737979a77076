"""The plots of one run."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from cry_experiments.evaluation.scores import ClassificationScores, Scores
from cry_experiments.reports.figures import (
    BLUE,
    GREY,
    ORANGE,
    ImageFormat,
    canvas,
    format_label,
    put_legend_below,
    render_figure,
    render_png,
)

_GREEN = "#3a9a5b"
_CURVES = {
    "Loss": {"train_loss": BLUE, "val_loss": ORANGE},
    "Accuracy": {"batch_accuracy": BLUE, "val_accuracy": ORANGE, "val_uar": _GREEN},
    "Precision, recall and F1": {"batch_precision": BLUE, "batch_recall": _GREEN, "batch_f1": GREY, "val_f1": ORANGE},
    "Learning rate": {"learning_rate": BLUE},
    "Momentum": {"momentum": BLUE},
}


def plot_answers(scores: Scores, title: str, image_format: ImageFormat = "png") -> bytes:
    """Draws the confusion matrices or, for a numeric target, each answer against its label."""
    if isinstance(scores, ClassificationScores):
        return _confusion_plot(scores, title, image_format)
    with canvas(5.5, 5) as figure:
        _draw_answers(figure.subplots(), scores.predictions)
        figure.suptitle(format_label(title, 70))
        return render_figure(figure, image_format)


def plot_small_answers(scores: Scores, title: str) -> bytes:
    """Draws one panel of `answers_plot`, to stand beside those of other runs."""
    classes = len(scores.confusion.columns) if isinstance(scores, ClassificationScores) else 0
    side = min(max(1.6 + 0.32 * classes, 2.7), 12)
    with canvas(side, side) as figure:
        axes = figure.subplots()
        if isinstance(scores, ClassificationScores):
            draw_matrix(axes, scores.confusion, scores.normalised_confusion, "{:d}", "")
            axes.set(xlabel="Predicted", ylabel="True")
        else:
            _draw_answers(axes, scores.predictions)
        figure.suptitle(format_label(title, 30))
        return render_png(figure)


def _draw_answers(axes: Axes, table: pd.DataFrame) -> None:
    alpha, many = min(0.7, 0.1 + 100 / len(table)), len(table) > 2000
    axes.scatter(table["label"], table["predicted"], s=12, color=BLUE, alpha=alpha, linewidths=0, rasterized=many)
    axes.axline((table["label"].mean(),) * 2, slope=1, color=GREY, linestyle=":")
    axes.set(xlabel="Label", ylabel="Predicted")


def _confusion_plot(scores: ClassificationScores, title: str, image_format: ImageFormat) -> bytes:
    side = min(2.4 + 0.42 * len(scores.confusion.columns), 14)
    with canvas(2 * side, side) as figure:
        counts, shares = figure.subplots(1, 2)
        draw_matrix(counts, scores.confusion, scores.normalised_confusion, "{:d}", "Clips")
        draw_matrix(
            shares, scores.normalised_confusion, scores.normalised_confusion, "{:.2f}", "Share of each true class"
        )
        for axes in (counts, shares):
            axes.set(xlabel="Predicted", ylabel="True")
        figure.suptitle(format_label(title, 120))
        return render_figure(figure, image_format)


def draw_matrix(axes: Axes, shown: pd.DataFrame, shades: pd.DataFrame, template: str, title: str) -> None:
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(shown.shape[1]), map(format_label, shown.columns), rotation=40, ha="right")
    axes.set_yticks(range(shown.shape[0]), map(format_label, shown.index))
    axes.set(title=title)
    if len(shown) <= 30:
        for (row, column), value in np.ndenumerate(shown.to_numpy()):
            colour = "white" if shades.iloc[row, column] > 0.55 else "black"
            axes.text(
                column, row, "" if np.isnan(value) else template.format(value), ha="center", va="center", color=colour
            )


def plot_roc(scores: ClassificationScores, image_format: ImageFormat = "png") -> bytes:
    with canvas(7, 4) as figure:
        axes = figure.subplots()
        lines = [axes.plot(*scores.roc(name))[0] for name in scores.classes]
        axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
        axes.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
        names = [f"{format_label(name)} (AUC {auc:.2f})" for name, auc in scores.per_class["auc"].items()]
        axes.legend(lines[:20], names[:20], loc="center left", bbox_to_anchor=(1, 0.5))
        return render_figure(figure, image_format)


def plot_curves(final: pd.DataFrame, folds: Mapping[int, pd.DataFrame]) -> bytes:
    """Each frame has a row for each epoch or iteration. The final fit is drawn boldly over the folds."""
    panels = {title: own for title, own in _CURVES.items() if own.keys() & set(final.columns)}
    in_epochs = "learning_rate" in final
    with canvas(10 if len(panels) > 1 else 6, 3.5 * math.ceil(len(panels) / 3)) as figure:
        for place, (title, colours) in enumerate(panels.items(), start=1):
            axes = figure.add_subplot(math.ceil(len(panels) / 3), min(len(panels), 3), place)
            for name in final.columns.intersection(list(colours)):
                for curves in folds.values():
                    axes.plot(curves.get(name, []), color=colours[name], alpha=0.25, linewidth=0.8)
                axes.plot(final[name], color=colours[name], label=name)
            if in_epochs:
                best, meaning = _best_epoch(final)
                axes.axvline(best, color=GREY, linestyle="--", label=meaning if place == 1 else None)
            axes.set(xlabel="Epoch" if in_epochs else "Iteration", title=title)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            put_legend_below(axes)
        return render_png(figure)


def plot_losses(losses: pd.DataFrame, title: str) -> bytes:
    """Draws one run's losses, small enough to stand beside those of others."""
    with canvas(2.7, 2.7) as figure:
        axes = figure.subplots()
        for name, loss in losses.items():
            axes.plot(loss.dropna(), marker="o" if loss.count() == 1 else "", color=_CURVES["Loss"][name], label=name)
        axes.set(xlabel="Epoch or iteration")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        put_legend_below(axes)
        figure.suptitle(format_label(title, 30))
        return render_png(figure)


def _best_epoch(curves: pd.DataFrame) -> tuple[float, str]:
    if "best_epoch" in curves:
        return curves["best_epoch"].iloc[-1], "best epoch, which is kept"
    loss = "val_loss" if "val_loss" in curves else "train_loss"
    return curves[loss].idxmin(), f"best epoch, by {loss}"


def plot_search(generations: pd.DataFrame) -> bytes:
    panels = {"accuracy": "Accuracy", "correlation": "Highest correlation", "connections": "Connections"}
    with canvas(12, 3.7) as figure:
        for axes, (pattern, title) in zip(figure.subplots(1, 4), (panels | {"^p_": "Operators"}).items(), strict=True):
            for name, values in generations.filter(regex=pattern).items():
                axes.plot(values, label=name.removeprefix("p_").removesuffix(pattern).replace("_", " "))
            axes.set(xlabel="Generation", title=title)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            put_legend_below(axes)
        return render_png(figure)
