"""`cry baselines`, the `main` entry point: trains the three standard models and compares them."""

from typing import Any

from cry_experiments.config import resolve_config
from cry_experiments.models import changed_alike, load_model
from cry_experiments.tracking.history import past_run
from cry_experiments.tracking.runs import new_run
from cry_experiments.workflows._setup import Setup
from cry_experiments.workflows._workers import workers_for
from cry_experiments.workflows.compare import Comparison, compare_in
from cry_experiments.workflows.train import train_in

MODELS = ("tabnet", "mlp", "linear_svc")


def baselines(
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str = "auto",
    experiment: str | None = None,
    **options: Any,
) -> Comparison:
    """A setting goes to those of the models that have it."""
    config = resolve_config(**options)
    models = changed_alike([load_model(name, {}) for name in MODELS], config.settings)
    setup = Setup.of(config.model_copy(update={"model": MODELS[0], "settings": {}}), workers_for(jobs, cluster), device)
    with new_run(f"compare {setup.corpus.source.name}", "compare", experiment).ending() as comparison:
        runs = []
        for each in map(setup.with_model, models):
            with comparison.sibling(each.run_name(), "train").ending() as run:
                train_in(run, each)
            runs.append(past_run(run.id))
        return compare_in(comparison, runs, setup.notes)
