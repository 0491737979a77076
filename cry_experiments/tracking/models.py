"""Logging and loading what a run has fitted: a pipeline as an MLflow model, and a cry detector as an artifact."""

import re
import shutil
import tempfile
import warnings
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
from cry_experiments.tracking.client import STORE, connect, require_store
from cry_experiments.tracking.mlflow_internals import download, has_files, without_requirement_check
from cry_experiments.tracking.runs import Run, from_mlflow_tags
from cry_experiments.web.exported_folder import pin_version
from feature_store.errors import InputError
from feature_store.segmenters.detector import Detector

_MODEL_NAME = "model"
"""MLflow resolves `runs:/RUN/model` by the name of the logged model."""
_FOLDER_NAME = "classifier"
PIPELINE_FOLDER = f"data/{_FOLDER_NAME}"
"""Where the pipeline's files lie in a logged model."""
_DETECTOR_FILE = "detector.safetensors"
_NOT_FOR_SERVING = ("cli", "workflows", "web", "reports", "tuning", "training", "presets", "speech")
_REQUIREMENTS = (
    *("mlflow", "numpy", "pandas", "scipy", "pydantic", "pyyaml", "safetensors"),
    *("av", "pyarrow", "joblib", "cloudpickle", "filelock", "platformdirs", "rich", "annotated-types"),
)
"""What every served model needs."""


def log_pipeline(run: Run, pipeline: Pipeline) -> str:
    """Log a pipeline as the run's model, with the code that runs it, and return the model's URI.

    If the pipeline can't be stored, NotStorableError is raised before anything is logged.
    """
    requirements = [pin_version(name) for name in dict.fromkeys([*_REQUIREMENTS, *pipeline.requirements])]
    run.flush()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(), without_requirement_check():
        warnings.filterwarnings("ignore", ".*An input example was not provided")  # it would be audio, on the server
        save_pipeline(pipeline, Path(scratch, _FOLDER_NAME))
        package = _copy_code(Path(scratch))

        # Left to itself, MLflow would file the model under the default experiment, and not under the run's.
        params = run.client.get_run(run.id).data.params
        model_id = run.client.create_logged_model(run.experiment_id, _MODEL_NAME, run.id, params=params).model_id
        logged = with_retries(Model.log, STORE)(
            artifact_path=None,
            flavor=mlflow.pyfunc,
            name=_MODEL_NAME,
            run_id=run.id,
            model_id=model_id,
            loader_module=f"{package.name}.cry_experiments.tracking.served",
            data_path=str(Path(scratch, _FOLDER_NAME)),
            code_paths=[str(package)],
            pip_requirements=requirements,
            signature=_make_signature(pipeline),
            metadata={"cry_format_version": FORMAT_VERSION},
        )
    run.model_id = model_id
    run.tag(RunTags(model_id=model_id))
    return logged.model_uri


def load_pipeline(uri: str) -> Pipeline:
    """Read a logged model's data with this release's code. The code that the model carries is not even fetched."""
    if uri.startswith(("models:", "runs:")):
        require_store(f"Can't open the model {uri}.")
        connect()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            root = _resolve_model_uri(uri).rstrip("/")
            if not has_files(root, PIPELINE_FOLDER) and has_files(root):
                raise InputError(f"{uri} is not a model that cry-experiments made.")
            folder = download(root, PIPELINE_FOLDER, scratch)
        except (MlflowException, OSError) as error:
            cause = error.error_code if isinstance(error, MlflowException) else type(error).__name__
            raise InputError(
                f"Can't open the model {uri} ({cause}). Give a URI such as "
                "models:/NAME@champion or runs:/RUN/model, from the folder or MLFLOW_TRACKING_URI where it was made."
            ) from error
        return read_pipeline(folder)


def read_run_id(uri: str) -> str:
    """Return the id of the run that logged a model, or "" if the model doesn't say."""
    with tempfile.TemporaryDirectory() as scratch:
        return Model.load(download(uri.rstrip("/"), "MLmodel", scratch)).run_id or ""


def log_detector(run: Run, detector: Detector) -> None:
    """Log a cry detector that was fitted further."""
    with tempfile.TemporaryDirectory() as scratch:
        detector.save(Path(scratch, _DETECTOR_FILE))
        run.log_folder(Path(scratch))


def load_run_detector(run_id: str) -> Detector:
    """Return the cry detector that a run has logged."""
    require_store(f"--detector {run_id} is neither a file nor a run with a detector.")
    client = connect()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return Detector.load(download(client.get_run(run_id).info.artifact_uri, _DETECTOR_FILE, scratch))
        except (MlflowException, OSError) as error:
            raise InputError(
                f"--detector {run_id} is neither a file nor a run with a detector. Give the id that "
                "`cry segment --fit` printed, from the folder or MLFLOW_TRACKING_URI where it was made."
            ) from error


def _resolve_model_uri(uri: str) -> str:
    """Return the URI of the run's model for `runs:/RUN/model`, and any other as it is.

    MLflow can't do so for a run of release 0.3.0, which named its model after itself.
    """
    match = re.fullmatch(r"runs:/+(\w+)/model/?", uri)
    if match is None:
        return uri
    tags = from_mlflow_tags(connect().get_run(match[1]).data.tags)
    if tags.not_stored:
        raise InputError(f"Run {match[1]} has no model, because {tags.not_stored}.")
    return f"models:/{tags.model_id}" if tags.model_id else uri


def _make_signature(pipeline: Pipeline) -> ModelSignature:
    # A table's columns are checked by the model: MLflow would refuse whole numbers, and list thousands of names.
    # Audio is declared as text, because MLflow would decode a binary column itself, and garble a `data:` address.
    inputs = Schema([ColSpec("string", "audio")]) if pipeline.spec.takes_audio else None
    outputs = Schema([ColSpec(kind, name) for name, kind in pipeline.output_types.items()])
    # MLflow wants a default for each parameter, so 0 stands for the training corpus's prevalence.
    parameters = ParamSchema([ParamSpec("positive", "string", ""), ParamSpec("prevalence", "double", 0.0)])
    return ModelSignature(inputs, outputs, parameters)


def _copy_code(scratch: Path) -> Path:
    """Copy the project's code into a new package in `scratch`, and return that package's folder.

    The project is on no package index, so a model brings it along. MLflow puts a model's code first on the path,
    where under our own names it would hide the installed project.
    """
    package = scratch / f"cry_model_{code_fingerprint()}"
    unwanted = shutil.ignore_patterns("__pycache__", *_NOT_FOR_SERVING)
    for name in PACKAGES:
        shutil.copytree(ROOT / name, package / name, ignore=unwanted)

    project_import = re.compile(rf"^( *from )(?={'|'.join(PACKAGES)})", re.MULTILINE)
    for path in package.rglob("*.py"):
        path.write_text(project_import.sub(rf"\1{package.name}.", path.read_text("utf-8")), "utf-8")
    for folder in (package, package / "cry_experiments"):
        (folder / "__init__.py").write_text("", "utf-8")
    return package
