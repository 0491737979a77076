"""What every plot shares, and the plots of one run: answers, ROC curves, training curves and feature search."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Literal

import matplotlib as mpl
import numpy as np
import pandas as pd
from anyascii import anyascii
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cry_experiments.evaluation.scores import ClassificationScores, Scores

BLUE = "#1f66a8"
ORANGE = "#d9731a"
GREEN = "#3a9a5b"
RED = "#b8383b"
PURPLE = "#8659b5"
GREY = "#8a8f98"

ImageFormat = Literal["png", "svg", "pdf"]

_CURVE_PANELS = {
    "Loss": {"train_loss": BLUE, "val_loss": ORANGE},
    "Accuracy": {"batch_accuracy": BLUE, "val_accuracy": ORANGE, "val_uar": GREEN},
    "Precision, recall and F1": {"batch_precision": BLUE, "batch_recall": GREEN, "batch_f1": GREY, "val_f1": ORANGE},
    "Learning rate": {"learning_rate": BLUE},
    "Momentum": {"momentum": BLUE},
}
"""By each panel's title: the metrics that it shows, with their colours."""
_SEARCH_PANELS = {
    "Accuracy": "accuracy",
    "Highest correlation": "correlation",
    "Connections": "connections",
    "Operators": "^p_",
}
"""By each panel's title: a pattern for the columns that it shows."""
_MAX_CLASSES_WITH_NUMBERS = 30
_MAX_CLASSES_IN_A_LEGEND = 20


@contextmanager
def canvas(width: float, height: float) -> Iterator[Figure]:
    """Open a figure of this size in inches, in the reports' style. Render it before the block ends."""
    style = {
        "text.parse_math": False,
        "font.family": "DejaVu Sans",
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "svg.fonttype": "none",  # text stays text
        "pdf.fonttype": 42,  # journals refuse the default, Type 3
        "svg.hashsalt": "cry",  # the same figure gives the same file
    }
    with mpl.rc_context(style):  # type: ignore[arg-type]
        yield Figure(figsize=(width, height), dpi=120, layout="constrained")


def render_figure(figure: Figure, image_format: ImageFormat = "png") -> bytes:
    """Return the figure as the content of an image file. Call this while its `canvas` is open."""
    buffer = io.BytesIO()
    if image_format == "png":
        FigureCanvasAgg(figure).print_png(buffer)  # `savefig` would draw the figure twice
    else:
        date = "Date" if image_format == "svg" else "CreationDate"
        figure.savefig(buffer, format=image_format, dpi=300, metadata={date: None})
    return buffer.getvalue()


def put_legend_below(axes: Axes) -> None:
    """Put the legend under the label of the x axis, where no line can cross it."""
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4, ncols=2, columnspacing=1)


def format_label(name: str, max_length: int = 32) -> str:
    """Return a name as a plot can show it: in the letters of its font, and shortened in the middle if it is long."""
    if not set(map(ord, name)) <= _glyphs():
        name = anyascii(name)  # or it would be a row of boxes
    if len(name) <= max_length:
        return name
    half = max_length // 2
    return f"{name[:half]}…{name[1 - half :]}"


def plot_answers(scores: Scores, title: str, image_format: ImageFormat = "png") -> bytes:
    """Draw the confusion matrices or, for a numeric target, each answer against its label."""
    if isinstance(scores, ClassificationScores):
        return _plot_confusion(scores, title, image_format)
    with canvas(5.5, 5) as figure:
        _draw_answers(figure.subplots(), scores.predictions)
        figure.suptitle(format_label(title, 70))
        return render_figure(figure, image_format)


def plot_small_answers(scores: Scores, title: str) -> bytes:
    """Draw one panel of `plot_answers`, to stand beside those of other runs."""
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
        return render_figure(figure)


def plot_roc(scores: ClassificationScores, image_format: ImageFormat = "png") -> bytes:
    """Draw the ROC curve of each class against the rest."""
    with canvas(7, 4) as figure:
        axes = figure.subplots()
        lines = [axes.plot(*scores.roc(name))[0] for name in scores.classes]
        axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
        axes.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")

        names = [f"{format_label(name)} (AUC {auc:.2f})" for name, auc in scores.per_class["auc"].items()]
        shown = slice(_MAX_CLASSES_IN_A_LEGEND)
        axes.legend(lines[shown], names[shown], loc="center left", bbox_to_anchor=(1, 0.5))
        return render_figure(figure, image_format)


def plot_curves(final: pd.DataFrame, folds: Mapping[int, pd.DataFrame]) -> bytes:
    """Draw the final fit's training curves boldly over the folds'. Each table has a row for each epoch or iteration."""
    panels = {title: colours for title, colours in _CURVE_PANELS.items() if any(name in final for name in colours)}
    rows = math.ceil(len(panels) / 3)
    columns = min(len(panels), 3)
    has_epochs = "learning_rate" in final

    with canvas(10 if len(panels) > 1 else 6, 3.5 * rows) as figure:
        for position, (title, colours) in enumerate(panels.items(), start=1):
            axes = figure.add_subplot(rows, columns, position)
            for name in final.columns.intersection(list(colours)):
                for curves in folds.values():
                    axes.plot(curves.get(name, []), color=colours[name], alpha=0.25, linewidth=0.8)
                axes.plot(final[name], color=colours[name], label=name)
            if has_epochs:
                best_epoch, label = _find_best_epoch(final)
                axes.axvline(best_epoch, color=GREY, linestyle="--", label=label if position == 1 else None)
            axes.set(xlabel="Epoch" if has_epochs else "Iteration", title=title)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            put_legend_below(axes)
        return render_figure(figure)


def plot_losses(losses: pd.DataFrame, title: str) -> bytes:
    """Draw one run's losses, small enough to stand beside those of others."""
    with canvas(2.7, 2.7) as figure:
        axes = figure.subplots()
        for name, loss in losses.items():
            marker = "o" if loss.count() == 1 else ""
            axes.plot(loss.dropna(), marker=marker, color=_CURVE_PANELS["Loss"][name], label=name)
        axes.set(xlabel="Epoch or iteration")
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        put_legend_below(axes)
        figure.suptitle(format_label(title, 30))
        return render_figure(figure)


def plot_search(generations: pd.DataFrame) -> bytes:
    """Draw a genetic selector's objectives, and the probabilities of its operators, by generation."""
    with canvas(12, 3.7) as figure:
        panels = figure.subplots(1, len(_SEARCH_PANELS))
        for axes, (title, pattern) in zip(panels, _SEARCH_PANELS.items(), strict=True):
            for name, values in generations.filter(regex=pattern).items():
                axes.plot(values, label=name.removeprefix("p_").removesuffix(pattern).replace("_", " "))
            axes.set(xlabel="Generation", title=title)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            put_legend_below(axes)
        return render_figure(figure)


def draw_matrix(axes: Axes, values: pd.DataFrame, shades: pd.DataFrame, template: str, title: str) -> None:
    """Draw a matrix whose cells show `values` in the format of `template`, and are shaded by `shades` from 0 to 1."""
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(values.shape[1]), map(format_label, values.columns), rotation=40, ha="right")
    axes.set_yticks(range(values.shape[0]), map(format_label, values.index))
    axes.set(title=title)
    if len(values) > _MAX_CLASSES_WITH_NUMBERS:
        return

    for (row, column), value in np.ndenumerate(values.to_numpy()):
        text = "" if np.isnan(value) else template.format(value)
        colour = "white" if shades.iloc[row, column] > 0.55 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour)


def _plot_confusion(scores: ClassificationScores, title: str, image_format: ImageFormat) -> bytes:
    shares = scores.normalised_confusion
    side = min(2.4 + 0.42 * len(scores.confusion.columns), 14)
    with canvas(2 * side, side) as figure:
        left, right = figure.subplots(1, 2)
        draw_matrix(left, scores.confusion, shares, "{:d}", f"{scores.unit.capitalize()}s")
        draw_matrix(right, shares, shares, "{:.2f}", "Share of each true class")
        for axes in (left, right):
            axes.set(xlabel="Predicted", ylabel="True")
        figure.suptitle(format_label(title, 120))
        return render_figure(figure, image_format)


def _draw_answers(axes: Axes, predictions: pd.DataFrame) -> None:
    labels = predictions["label"]
    alpha = min(0.7, 0.1 + 100 / len(predictions))
    are_many = len(predictions) > 2000
    axes.scatter(labels, predictions["predicted"], s=12, color=BLUE, alpha=alpha, linewidths=0, rasterized=are_many)
    axes.axline((labels.mean(), labels.mean()), slope=1, color=GREY, linestyle=":")
    axes.set(xlabel="Label", ylabel="Predicted")


def _find_best_epoch(curves: pd.DataFrame) -> tuple[float, str]:
    """Return the best epoch, and its label in the legend."""
    if "best_epoch" in curves:
        return curves["best_epoch"].iloc[-1], "best epoch, which is kept"
    loss = "val_loss" if "val_loss" in curves else "train_loss"
    return curves[loss].idxmin(), f"best epoch, by {loss}"


@cache
def _glyphs() -> set[int]:
    return set(font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_charmap())
