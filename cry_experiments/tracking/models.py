"""A classifier as an MLflow model, with the code that runs it."""

import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

import cry_experiments
import feature_store
from cry_experiments.tracking import served
from cry_experiments.tracking.runs import Run
from cry_experiments.training.classifier import FORMAT_VERSION, Classifier

_FOLDER = "classifier"
_REQUIREMENTS = (
    *("mlflow", "numpy", "pandas", "scipy", "pydantic", "pyyaml", "safetensors", "charset-normalizer"),
    *("av", "opensmile"),
)


def log_classifier(run: Run, classifier: Classifier) -> str:
    """Returns the model's URI."""
    predictor = classifier.predictor
    outputs = [ColSpec("string", "label"), *(ColSpec("double", f"p_{name}") for name in predictor.classes)]
    # A local version such as `+cpu` is on no package index.
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in (*_REQUIREMENTS, *predictor.model.requirements)]
    run.flush()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # it would be audio, on the server
        classifier.save(Path(scratch, _FOLDER))
        logged = Model.log(
            artifact_path=None,
            flavor=mlflow.pyfunc,
            name="model",
            run_id=run.id,
            loader_module=served.__name__,
            data_path=str(Path(scratch, _FOLDER)),
            code_paths=_copy_code(Path(scratch)),
            pip_requirements=pins,
            signature=ModelSignature(Schema([ColSpec("binary", "audio")]), Schema(outputs)),  # type: ignore[arg-type]
            metadata={"cry_format_version": FORMAT_VERSION},
        )
    return logged.model_uri


def _copy_code(scratch: Path) -> list[str]:
    """The project is on no package index, so a model brings it along."""
    packages = [Path(package.__path__[0]) for package in (cry_experiments, feature_store)]
    unwanted = shutil.ignore_patterns("__pycache__", "cli", "workflows", "evaluation", "presets")
    return [str(shutil.copytree(package, scratch / package.name, ignore=unwanted)) for package in packages]
