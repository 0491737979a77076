"""A whole fit of the `deleanu` preset, with validation, against pytorch-tabnet as shipped."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout

from pytorch_tabnet.tab_model import TabNetClassifier

from benchmarks.large_table import large_rows
from benchmarks.measuring import Cost, Result, apart, measured
from cry_experiments.common.progress import FitContext
from cry_experiments.config import resolve_config
from cry_experiments.models import load_model
from cry_experiments.training.fitting import prepare_training_data

EPOCHS = 5


def timed_fit(data: str, stock: bool) -> Cost:
    model = load_model("tabnet", resolve_config("tabnet", preset="deleanu", settings={"epochs": EPOCHS}).settings)
    _, prepared, _ = prepare_training_data(model, large_rows(data), FitContext())
    model.load_libraries()
    train, validation = prepared.train, prepared.validation
    with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"), measured() as cost:
        if stock:
            watched = [(validation.features, validation.labels)]
            library = TabNetClassifier(verbose=0, device_name="cpu")
            library.fit(train.features, train.labels, watched, max_epochs=EPOCHS, drop_last=False)
        else:
            model.importances(model.fit(prepared, FitContext()), train.features[:256])
    return cost


def run(data: str) -> Iterator[Result]:
    yield Result(f"TabNet, {EPOCHS} epochs", apart(timed_fit, data, False), apart(timed_fit, data, True))
