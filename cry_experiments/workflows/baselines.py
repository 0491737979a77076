"""`cry baselines`, the `main` entry point: trains the three standard models and compares them."""

from typing import Any

from cry_experiments.config import resolve_config
from cry_experiments.models import load_model, with_settings
from cry_experiments.tracking.history import past_run
from cry_experiments.tracking.runs import new_run
from cry_experiments.workflows.compare import Comparison, compare_in
from cry_experiments.workflows.experiment import Experiment
from cry_experiments.workflows.train import train_in
from cry_experiments.workflows.workers import workers_for

MODELS = ("tabnet", "mlp", "linear_svc")


def baselines(
    *,
    jobs: int | None = None,
    cluster: str | None = None,
    device: str = "auto",
    experiment_name_: str | None = None,
    **options: Any,
) -> Comparison:
    """A setting goes to those of the models that have it."""
    config = resolve_config(**options)
    models = with_settings([load_model(name, {}) for name in MODELS], config.settings)
    experiment = Experiment.of(
        config.model_copy(update={"model": MODELS[0], "settings": {}}), workers_for(jobs, cluster), device
    )
    with new_run(f"compare {experiment.corpus.source.name}", "compare", experiment_name_).ending() as comparison:
        runs = []
        for each in map(experiment.with_model, models):
            with comparison.sibling(each.run_name(), "train").ending() as run:
                train_in(run, each)
            runs.append(past_run(run.id))
        return compare_in(comparison, runs, experiment.notes)
