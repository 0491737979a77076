"""A pipeline as an MLflow model, with the code that runs it."""

import re
import shutil
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

from cry_experiments.common.paths import PACKAGES, ROOT, code_fingerprint
from cry_experiments.common.waiting import with_retries
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.pipeline.storage import FORMAT_VERSION, read_pipeline, save_pipeline
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.client import STORE, connect
from cry_experiments.tracking.mlflow_internals import download, has_files
from cry_experiments.tracking.names import from_mlflow_tags
from cry_experiments.tracking.runs import Run
from feature_store.errors import InputError
from feature_store.segmenters.detector import Detector

_FOLDER = "classifier"
PIPELINE_FOLDER = f"data/{_FOLDER}"
_NOT_FOR_SERVING = ("cli", "workflows", "web", "reports", "tuning", "training", "presets")
_REQUIREMENTS = (
    *("mlflow", "numpy", "pandas", "scipy", "pydantic", "pyyaml", "safetensors"),
    *("av", "pyarrow", "joblib", "cloudpickle", "filelock", "platformdirs", "rich"),
)


def log_pipeline(run: Run, pipeline: Pipeline) -> str:
    """Returns the model's URI. Raises NotStorableError before anything is logged."""
    spec = pipeline.spec
    outputs = [ColSpec(kind, name) for name, kind in pipeline.output_types.items()]
    # A table's columns are checked by the model: MLflow would refuse whole numbers, and list thousands of names.
    # Audio is declared as text, because MLflow would decode a binary column itself, and garble a `data:` address.
    inputs = Schema([ColSpec("string", "audio")]) if spec.takes_audio else None
    # MLflow wants a default for each parameter, so 0 stands for the training corpus's prevalence.
    parameters = [ParamSpec("positive", "string", ""), ParamSpec("prevalence", "double", 0.0)]
    # A local version such as `+cpu` is on no package index.
    needed = dict.fromkeys([*_REQUIREMENTS, *pipeline.requirements])
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in needed]
    run.flush()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # it would be audio, on the server
        save_pipeline(pipeline, Path(scratch, _FOLDER))
        code = _copy_code(Path(scratch))
        # Left to itself, MLflow would file the model under the default experiment, and not under the run's.
        params, name = run.client.get_run(run.id).data.params, re.sub(r"[^\w-]+", "-", run.name)
        model_id = run.client.create_logged_model(run.experiment_id, name, run.id, params=params).model_id
        logged = with_retries(Model.log, STORE)(
            artifact_path=None,
            flavor=mlflow.pyfunc,
            name=name,
            run_id=run.id,
            model_id=model_id,
            loader_module=f"{code.name}.cry_experiments.tracking.served",
            data_path=str(Path(scratch, _FOLDER)),
            code_paths=[str(code)],
            pip_requirements=pins,
            signature=ModelSignature(inputs, Schema(outputs), ParamSchema(parameters)),  # type: ignore[arg-type]
            metadata={"cry_format_version": FORMAT_VERSION},
        )
    run.model_id = model_id
    run.tag(RunTags(model_id=model_id))
    return logged.model_uri


def load_pipeline(uri: str) -> Pipeline:
    """Reads the stored data with this release's code. The code that the model carries is not even fetched."""
    connect()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            root = logged_uri(uri).rstrip("/")
            if not has_files(root, PIPELINE_FOLDER) and has_files(root):
                raise InputError(f"{uri} is not a model that cry-experiments made.")
            folder = download(root, PIPELINE_FOLDER, scratch)
        except (MlflowException, OSError) as error:
            cause = getattr(error, "error_code", type(error).__name__)
            raise InputError(
                f"Can't open the model {uri} ({cause}). Give a URI such as "
                "models:/NAME@champion or runs:/RUN/model, from the folder or MLFLOW_TRACKING_URI where it was made."
            ) from error
        return read_pipeline(folder)


def read_run_id(uri: str) -> str:
    """Gives the id of the run that logged a model, or "" if the model doesn't say."""
    with tempfile.TemporaryDirectory() as scratch:
        return Model.load(download(uri.rstrip("/"), "MLmodel", scratch)).run_id or ""


def logged_uri(uri: str) -> str:
    """Gives the URI of the run's model for `runs:/RUN/model`, whatever that model's name, and any other as it is."""
    of_run = re.fullmatch(r"runs:/+(\w+)/model/?", uri)
    model_id = of_run and from_mlflow_tags(connect().get_run(of_run[1]).data.tags).model_id
    return f"models:/{model_id}" if model_id else uri


def _copy_code(scratch: Path) -> Path:
    """The project is on no package index, so a model brings it along, in a package of its own.

    MLflow puts a model's code first on the path, where under our names it would hide the installed project.
    """
    package = scratch / f"cry_model_{code_fingerprint()}"
    unwanted = shutil.ignore_patterns("__pycache__", *_NOT_FOR_SERVING)
    for name in PACKAGES:
        shutil.copytree(ROOT / name, package / name, ignore=unwanted)
    for path in package.rglob("*.py"):
        source = re.sub(rf"(?m)^( *from )(?={'|'.join(PACKAGES)})", rf"\1{package.name}.", path.read_text("utf-8"))
        path.write_text(source, "utf-8")
    for folder in (package, package / "cry_experiments"):
        (folder / "__init__.py").write_text("", "utf-8")
    return package


ARTIFACT = "detector.safetensors"


def log_detector(run: Run, detector: Detector) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        detector.save(Path(scratch, ARTIFACT))
        run.log_folder(Path(scratch))


def load_run_detector(run_id: str) -> Detector:
    client = connect()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return Detector.load(download(client.get_run(run_id).info.artifact_uri, ARTIFACT, scratch))
        except (MlflowException, OSError) as error:
            raise InputError(
                f"--detector {run_id} is neither a file nor a run with a detector. Give the id that "
                "`cry segment --fit` printed, from the folder or MLFLOW_TRACKING_URI where it was made."
            ) from error
