"""`cry baselines`, the `main` entry point: trains the three standard models and compares them."""

from cry_experiments.config import Config
from cry_experiments.models import load_model, with_settings
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.runs import new_run
from cry_experiments.workflows.compare import Comparison, compare_in_run
from cry_experiments.workflows.experiment import Experiment, require_from_scratch
from cry_experiments.workflows.train import train_in_run

MODELS = ("tabnet", "mlp", "linear_svc")


def baselines(config: Config) -> Comparison:
    """Train each of `MODELS` on the same folds, and compare them. A setting goes to the models that have it."""
    models = with_settings([load_model(name, {}) for name in MODELS], config.settings)
    base = Experiment.of(require_from_scratch(config), models[0])
    with new_run(f"compare {base.corpus.source.name}", "compare", config.experiment).ending() as comparison:
        runs = []
        for model in models:
            experiment = base.with_model(model)
            with comparison.sibling(experiment.run_name(), "train").ending() as run:
                train_in_run(run, experiment)
            runs.append(find_run(run.id))
        return compare_in_run(comparison, runs, base.notes)
