"""The plots of one run, as PNG."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from cry_experiments.evaluation.figures import BLUE, GREY, ORANGE, canvas, drawable, png
from cry_experiments.evaluation.scores import Scores


def confusion_plot(scores: Scores, title: str) -> bytes:
    side = min(2.4 + 0.42 * len(scores.confusion.columns), 14)
    with canvas(2 * side, side) as figure:
        counts, shares = figure.subplots(1, 2)
        draw_matrix(counts, scores.confusion, scores.normalised_confusion, "{:d}", "Clips")
        draw_matrix(
            shares, scores.normalised_confusion, scores.normalised_confusion, "{:.2f}", "Share of each true class"
        )
        for axes in (counts, shares):
            axes.set(xlabel="Predicted", ylabel="True")
        figure.suptitle(drawable(title, 120))
        return png(figure)


def draw_matrix(axes: Axes, shown: pd.DataFrame, shades: pd.DataFrame, template: str, title: str) -> None:
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(shown.shape[1]), map(drawable, shown.columns), rotation=40, ha="right")
    axes.set_yticks(range(shown.shape[0]), map(drawable, shown.index))
    axes.set(title=title)
    if len(shown) <= 30:
        for (row, column), value in np.ndenumerate(shown.to_numpy()):
            colour = "white" if shades.iloc[row, column] > 0.55 else "black"
            axes.text(
                column, row, "" if np.isnan(value) else template.format(value), ha="center", va="center", color=colour
            )


def roc_plot(scores: Scores) -> bytes:
    with canvas(7, 4) as figure:
        axes = figure.subplots()
        lines = [axes.plot(*scores.roc(name))[0] for name in scores.classes]
        axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
        axes.set(xlabel="False positive rate", ylabel="True positive rate", aspect="equal")
        names = [f"{drawable(name)} (AUC {auc:.2f})" for name, auc in scores.per_class["auc"].items()]
        axes.legend(lines[:20], names[:20], loc="center left", bbox_to_anchor=(1, 0.5))
        return png(figure)


def curves_plot(final: pd.DataFrame, folds: Mapping[int, pd.DataFrame]) -> bytes:
    """Each frame has a row for each epoch. The final fit is drawn boldly over the folds."""
    panels = {
        "Loss": {"train_loss": BLUE, "val_loss": ORANGE},
        "Accuracy": {"batch_accuracy": BLUE, "val_accuracy": ORANGE, "val_uar": "#3a9a5b"},
    }
    with canvas(10, 3.4) as figure:
        for axes, (title, colours) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            for name in final.columns.intersection(list(colours)):
                for curves in folds.values():
                    axes.plot(curves.get(name, []), color=colours[name], alpha=0.25, linewidth=0.8)
                axes.plot(final[name], color=colours[name], label=name)
            if "best_epoch" in final:
                axes.axvline(final["best_epoch"].iloc[-1], color=GREY, linestyle="--", label="best epoch")
            axes.set(xlabel="Epoch", title=title)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.legend()
        return png(figure)


def importance_plot(importances: pd.Series) -> bytes:
    top = importances.nlargest(20)[::-1]
    with canvas(9, 1 + 0.22 * len(top)) as figure:
        axes = figure.subplots()
        axes.barh(range(len(top)), 100 * top, color=BLUE, tick_label=[drawable(name, 64) for name in top.index])
        axes.set(xlabel="Share of the influence on the model's scores (%)")
        return png(figure)
