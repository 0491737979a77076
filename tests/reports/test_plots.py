import numpy as np
import pandas as pd
import pytest

from cry_experiments.reports import plots, sweep_plots


@pytest.fixture
def drawn(monkeypatch):
    """Makes the plots return their figures, laid out."""

    def laid_out(figure):
        figure.draw_without_rendering()
        return figure

    for module in (plots, sweep_plots):
        monkeypatch.setattr(module, "render_figure", laid_out)


@pytest.mark.usefixtures("drawn")
def test_legends_stay_clear_of_the_lines_and_the_labels():
    curves = pd.DataFrame(np.eye(5), columns=["train_loss", "val_loss", "val_uar", "val_f1", "learning_rate"])
    for figure in (plots.plot_curves(curves, {}), plots.plot_losses(curves[["train_loss", "val_loss"]], "mlp")):
        taken = [part.get_window_extent() for axes in figure.axes for part in (axes, axes.xaxis.label)]
        for axes in figure.axes:
            legend = axes.get_legend().get_window_extent()
            assert (legend.count_overlaps(taken), legend.y0 >= 0) == (0, True)


@pytest.mark.usefixtures("drawn")
@pytest.mark.parametrize(
    "values",
    [[1e-4, 0.1, 1, 2, 3, 4], ["auto", 0.1, 1, 2, 3, 4], ["None", 2, 2, 4, 4, 8], [True, False] * 3, list("ababab")],
)
def test_parallel_coordinates_lose_no_trial_and_mark_the_winner(values):
    history = pd.DataFrame({"state": "COMPLETE", "won": np.arange(6) == 0, "score": np.linspace(1, 0, 6), "C": values})
    figure = sweep_plots.plot_parallel_coordinates(history, "cv_uar")
    heights = np.array([line.get_ydata() for line in figure.axes[0].lines[2:]])
    assert (heights.shape, np.isfinite(heights).all()) == ((6, 2), True)
    assert len(set(heights[:, 0])) == len(set(values))
    assert [text.get_text() for text in figure.legends[0].texts] == ["trial 0, which won"]
