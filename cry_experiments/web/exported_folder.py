"""The folder that `cry export` writes: a model, its card, and the program that opens them."""

import json
import shutil
import sys
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path

from safetensors import SafetensorError

from cry_experiments.common.paths import PACKAGES, ROOT
from cry_experiments.common.text import read_text
from cry_experiments.pipeline.pipeline import Pipeline
from cry_experiments.pipeline.storage import read_pipeline, save_pipeline
from cry_experiments.web.card import Card
from cry_experiments.web.wording import Wording
from feature_store.errors import InputError

_PIPELINE = Path("data", "classifier")
"""As in an MLflow model's folder, so that each opens wherever the other does."""
_CARD, _SCORES, _PROGRAM = "model_card.md", "model_card.json", "cry"
_REQUIREMENTS = (
    *("anyascii", "av", "chardet", "cloudpickle", "filelock", "jinja2", "joblib", "markdown-it-py", "matplotlib"),
    *("numpy", "openpyxl", "pandas", "platformdirs", "pooch", "praatio", "pyarrow", "pydantic", "pympi-ling"),
    *("pyyaml", "rich", "safetensors", "scikit-learn", "scipy", "starlette", "threadpoolctl", "typer", "uvicorn"),
)
"""Of `app` and `predict`, whatever the model."""
_README = """\
{title}

{about}
A research tool, and no medical device. {card} says what it learnt from, how it scored, and its licence.

TO OPEN IT

Install Python {python}. Then, in a terminal in this folder, install the libraries. That needs the internet, once:

    python -m venv libraries
    libraries/bin/python -m pip install -r requirements.txt

{use}

On Windows, write libraries\\Scripts\\python for libraries/bin/python.
The program, cry-experiments, is on no package index: the folder `{program}` is a copy of it.
Where it is installed already, `cry` does what `libraries/bin/python {program}` does here.
{weights}"""
_FOR_AUDIO = f"""\
Start the page, and open the address that it prints. Recordings never leave the computer, and none is kept:

    libraries/bin/python {_PROGRAM} app .

Or get the answers in the terminal:

    libraries/bin/python {_PROGRAM} predict . RECORDING"""
_FOR_TABLES = f"""\
This model takes a table of features, and no audio:

    libraries/bin/python {_PROGRAM} predict . TABLE"""
_WEIGHTS = (
    "Pretrained weights that its features need are not in this folder. The first start fetches them from "
    "huggingface.co, which takes some hundred MB. On Linux, the libraries take several GB.\n"
)


def write_folder(pipeline: Pipeline, card: Card, folder: Path) -> None:
    """Even salted, the digest of a short id can be guessed, so the subjects are left out."""
    save_pipeline(replace(pipeline, provenance=replace(pipeline.provenance, subjects=[""])), folder / _PIPELINE)
    unwanted = shutil.ignore_patterns("__pycache__", "*.sha256")  # a named corpus's checksums list its clips
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / _PROGRAM / name, ignore=unwanted)
    shutil.copy(ROOT / "cry_experiments" / "__main__.py", folder / _PROGRAM)
    spec, wording = pipeline.spec, Wording(pipeline, card)
    needed = sorted({*_REQUIREMENTS, *pipeline.requirements})
    readme = _README.format(
        title=card.title,
        about="\n".join([*wording.warnings, wording.scope]),
        card=_CARD,
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        use=_FOR_AUDIO if spec.takes_audio else _FOR_TABLES,
        program=_PROGRAM,
        weights=_WEIGHTS * ("transformers" in spec.requirements),
    )
    files = {
        "README.txt": readme,
        # A local version such as `+cpu` is on no package index.
        "requirements.txt": "".join(f"{name}=={version(name).partition('+')[0]}\n" for name in needed),
        _CARD: card.text,
        _SCORES: json.dumps({key: value for key, value in asdict(card).items() if key != "text"}, indent=1),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def read_exported_pipeline(folder: Path) -> Pipeline:
    """Reads the stored data with this release's code. The program in the folder is not run."""
    if not (folder / _PIPELINE).is_dir():
        raise InputError(
            f"{folder} {'holds no model' if folder.exists() else 'does not exist'}. "
            "Give a folder that `cry export` wrote, or a URI such as models:/cry-classifier@champion."
        )
    try:
        pipeline = read_pipeline(folder / _PIPELINE)
    except (FileNotFoundError, json.JSONDecodeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is incomplete or damaged ({error}). Copy it again.") from error
    return replace(pipeline, verdict=read_exported_card(folder).verdict or pipeline.verdict)


def read_exported_card(folder: Path) -> Card:
    if not (folder / _SCORES).exists():
        return Card()
    try:
        return Card(**json.loads(read_text(folder / _SCORES)), text=read_text(folder / _CARD))
    except (json.JSONDecodeError, TypeError) as error:
        raise InputError(f"{folder / _SCORES} is damaged ({error}). Copy it again.") from error
