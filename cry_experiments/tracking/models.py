"""A classifier as an MLflow model, with the code that runs it."""

import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, Schema

import cry_experiments
import feature_store
from cry_experiments.data.table_features import TABLE
from cry_experiments.pipeline.pipeline import FORMAT_VERSION, Pipeline
from cry_experiments.progress import say
from cry_experiments.tracking import served
from cry_experiments.tracking.client import STORE, connect
from cry_experiments.tracking.runs import Run
from cry_experiments.waiting import retried
from feature_store.errors import InputError

_FOLDER = "classifier"
_REQUIREMENTS = (
    *("mlflow", "numpy", "pandas", "scipy", "pydantic", "pyyaml", "safetensors"),
    *("av", "pyarrow", "joblib", "filelock", "platformdirs", "rich"),
)


def log_pipeline(run: Run, pipeline: Pipeline) -> str:
    """Returns the model's URI."""
    predictor = pipeline.predictor
    outputs = [ColSpec("string", "label"), *(ColSpec("double", f"p_{name}") for name in predictor.classes)]
    outputs += [ColSpec("string", "timeline")] if pipeline.cuts else []
    # A table's columns are checked by the model: MLflow would refuse whole numbers, and list thousands of names.
    # Audio is declared as text, because MLflow would decode a binary column itself, and garble a `data:` address.
    inputs = None if pipeline.feature_set == TABLE else Schema([ColSpec("string", "audio")])
    # A local version such as `+cpu` is on no package index.
    extracting = pipeline.extractors.requirements if pipeline.extractors else []
    needed = dict.fromkeys([*_REQUIREMENTS, *extracting, *predictor.model.requirements])
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in needed]
    run.flush()
    # Left to itself, MLflow would file the model under the default experiment, and not under the run's.
    params = run.client.get_run(run.id).data.params
    model_id = run.client.create_logged_model(run.experiment_id, "model", run.id, params=params).model_id
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # it would be audio, on the server
        pipeline.save(Path(scratch, _FOLDER))
        logged = retried(Model.log, STORE)(
            artifact_path=None,
            flavor=mlflow.pyfunc,
            name="model",
            run_id=run.id,
            model_id=model_id,
            loader_module=served.__name__,
            data_path=str(Path(scratch, _FOLDER)),
            code_paths=_copy_code(Path(scratch)),
            pip_requirements=pins,
            signature=ModelSignature(inputs, Schema(outputs)),  # type: ignore[arg-type]
            metadata={"cry_format_version": FORMAT_VERSION},
        )
    run.set_tags({"cry.model_id": model_id})
    return logged.model_uri


def load_pipeline(uri: str) -> Pipeline:
    """Reads the stored data with this release's code. The code that the model carries is not run."""
    connect()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch), "data", _FOLDER)
        except (MlflowException, OSError) as error:
            cause = getattr(error, "error_code", type(error).__name__)
            raise InputError(
                f"Can't open the model {uri} ({cause}). Give a URI such as "
                "models:/NAME@champion or runs:/RUN/model, from the folder or MLFLOW_TRACKING_URI where it was made."
            ) from error
        if not folder.is_dir():
            raise InputError(f"{uri} is not a model that cry-experiments made.")
        pipeline = Pipeline.load(folder)
    if pipeline.extractors:
        then, now = pipeline.extractor_settings, pipeline.extractors.settings
        if then != now:
            say(f"The model's features were extracted with {then}, and will now be with {now}.")
    return pipeline


def _copy_code(scratch: Path) -> list[str]:
    """The project is on no package index, so a model brings it along."""
    packages = [Path(package.__path__[0]) for package in (cry_experiments, feature_store)]
    unwanted = shutil.ignore_patterns("__pycache__", "cli", "workflows", "evaluation", "presets")
    return [str(shutil.copytree(package, scratch / package.name, ignore=unwanted)) for package in packages]
