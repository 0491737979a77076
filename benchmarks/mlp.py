"""The MLP in Lightning, logging to MLflow, against a bare loop with the same network and optimiser. No noise."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.large_table import large_rows
from benchmarks.measuring import Cost, Result, apart, measured
from cry_experiments.common.progress import FitContext
from cry_experiments.models import load_model
from cry_experiments.models.neural._lightning import without_denormals
from cry_experiments.tracking.results import log_progress
from cry_experiments.tracking.runs import new_run
from cry_experiments.training.fitting import prepare_training_data
from cry_experiments.training.fold_jobs import FINAL

EPOCHS = 5


def timed_fit(data: str, bare: bool) -> Cost:
    model = load_model("mlp", {"epochs": EPOCHS, "input_noise": 0})
    _, prepared, _ = prepare_training_data(model, large_rows(data), FitContext())
    rows = prepared.train
    model.load_libraries()
    with new_run("benchmark", "benchmark").ending() as run, without_denormals(), measured() as cost:
        if bare:
            features, labels = torch.from_numpy(rows.features), torch.from_numpy(rows.labels)
            network = model.build(features.shape[1], len(rows.classes))
            loss = torch.nn.CrossEntropyLoss(torch.tensor(prepared.class_weights, dtype=torch.float32))
            optimizer = torch.optim.AdamW(network.parameters(), fused=True)
            for _ in range(EPOCHS):
                for batch in torch.randperm(len(rows)).split(model.batch_size):
                    optimizer.zero_grad()
                    loss(network(features.index_select(0, batch)), labels[batch]).backward()
                    optimizer.step()
        else:
            model.fit(prepared, FitContext(observer=partial(log_progress, run, FINAL)))
            run.flush()
    return cost


def run(data: str) -> Iterator[Result]:
    yield Result(f"MLP, {EPOCHS} epochs", apart(timed_fit, data, False), apart(timed_fit, data, True))
