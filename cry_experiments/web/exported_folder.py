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
from cry_experiments.web.wording import Card, Wording
from feature_store.errors import InputError

_PIPELINE_FOLDER = Path("data", "classifier")
"""The same as in an MLflow model's folder, so that each opens wherever the other does."""
_PROGRAM_FOLDER = "cry"
_CARD_TEXT = "model_card.md"
_CARD_FIELDS = "model_card.json"
_REQUIREMENTS = (
    *("anyascii", "av", "chardet", "cloudpickle", "filelock", "jinja2", "joblib", "markdown-it-py", "matplotlib"),
    *("numpy", "openpyxl", "pandas", "platformdirs", "praatio", "pyarrow", "pydantic", "pympi-ling", "pyyaml"),
    *("requests", "rich", "safetensors", "scikit-learn", "scipy", "starlette", "threadpoolctl", "typer", "urllib3"),
    "uvicorn",
)
"""What `app` and `predict` need, whatever the model."""
_README = """\
{title}

{about}
A research tool, and no medical device. {card} says what it learnt from, how it scored, and its licence.

TO OPEN IT

Install Python {python}. Then, in a terminal in this folder, install the libraries. That needs the internet, once:

    python -m venv libraries
    libraries/bin/python -m pip install -r requirements.txt
{torch}
{usage}

On Windows, write libraries\\Scripts\\python for libraries/bin/python.
The program, cry-experiments, is on no package index: the folder `{program}` is a copy of it.
Where it is installed already, `cry` does what `libraries/bin/python {program}` does here.
{weights}"""
_USAGE_FOR_AUDIO = f"""\
Start the page, and open the address that it prints. Recordings never leave the computer, and none is kept:

    libraries/bin/python {_PROGRAM_FOLDER} app .

Or get the answers in the terminal:

    libraries/bin/python {_PROGRAM_FOLDER} predict . RECORDING"""
_USAGE_FOR_TABLES = f"""\
This model takes a table of features, and no audio:

    libraries/bin/python {_PROGRAM_FOLDER} predict . TABLE"""
_NOTE_ON_TORCH = """
On Linux, that downloads several GB for GPUs. Without a GPU, put this command between the two:

    libraries/bin/python -m pip install --no-deps --index-url https://download.pytorch.org/whl/cpu {pin}
"""
_NOTE_ON_WEIGHTS = (
    "Pretrained weights that its features need are not in this folder. The first start fetches them from "
    "huggingface.co, which takes some hundred MB.\n"
)


def write_folder(pipeline: Pipeline, card: Card, folder: Path) -> None:
    """Write a model, its card, the program, its requirements and a README into a folder."""
    # Even salted, the digest of a short id can be guessed, so the subjects are left out.
    provenance = replace(pipeline.provenance, subjects=[""])
    save_pipeline(replace(pipeline, provenance=provenance), folder / _PIPELINE_FOLDER)

    # A named corpus's checksums list its clips, and the recorded speech is only for training.
    unwanted = shutil.ignore_patterns("__pycache__", "*.sha256", "speech")
    for name in PACKAGES:
        shutil.copytree(ROOT / name, folder / _PROGRAM_FOLDER / name, ignore=unwanted)
    shutil.copy(ROOT / "cry_experiments" / "__main__.py", folder / _PROGRAM_FOLDER)

    packages = sorted({*_REQUIREMENTS, *pipeline.requirements})
    card_fields = {name: value for name, value in asdict(card).items() if name != "text"}
    files = {
        "README.txt": _format_readme(pipeline, card),
        "requirements.txt": "".join(f"{pin_version(name)}\n" for name in packages),
        _CARD_TEXT: card.text,
        _CARD_FIELDS: json.dumps(card_fields, indent=1),
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


def pin_version(package: str) -> str:
    """Return the requirement of a package as it is installed, but for a suffix such as `+cpu`, which no index has."""
    return f"{package}=={version(package).partition('+')[0]}"


def find_surrounding_folder() -> Path | None:
    """Return the exported folder that this program is a part of, or else the current folder if that is one."""
    candidates = [ROOT.parent] if ROOT.name == _PROGRAM_FOLDER else []
    return next((folder for folder in [*candidates, Path.cwd()] if (folder / _PIPELINE_FOLDER).is_dir()), None)


def read_exported_pipeline(folder: Path) -> Pipeline:
    """Read the model in a folder with this release's code. The program in the folder is not run."""
    if not (folder / _PIPELINE_FOLDER).is_dir():
        fault = "holds no model" if folder.exists() else "does not exist"
        raise InputError(
            f"{folder} {fault}. "
            "Give a folder that `cry export` wrote, or a URI such as models:/cry-classifier@champion."
        )
    # Without its card, a model would be used without its warnings and its licence. MLflow's folder never has one.
    if not (folder / _CARD_FIELDS).exists() and not (folder / "MLmodel").exists():
        raise InputError(f"The model in {folder} is incomplete: it has no {_CARD_FIELDS}. Copy or export it again.")
    try:
        pipeline = read_pipeline(folder / _PIPELINE_FOLDER)
    except (FileNotFoundError, json.JSONDecodeError, SafetensorError) as error:
        raise InputError(f"The model in {folder} is incomplete or damaged ({error}). Copy it again.") from error
    return replace(pipeline, verdict=read_exported_card(folder).verdict or pipeline.verdict)


def read_exported_card(folder: Path) -> Card:
    """Return the card in a folder, or a blank one if the folder has none."""
    if not (folder / _CARD_FIELDS).exists():
        return Card()
    try:
        return Card(**json.loads(read_text(folder / _CARD_FIELDS)), text=read_text(folder / _CARD_TEXT))
    except (json.JSONDecodeError, TypeError) as error:
        raise InputError(f"{folder / _CARD_FIELDS} is damaged ({error}). Copy it again.") from error


def _format_readme(pipeline: Pipeline, card: Card) -> str:
    wording = Wording(pipeline, card)
    return _README.format(
        title=card.title,
        about="\n".join([*wording.warnings, wording.scope]),
        card=_CARD_TEXT,
        python=f"{sys.version_info.major}.{sys.version_info.minor}",
        torch=_NOTE_ON_TORCH.format(pin=pin_version("torch")) if "torch" in pipeline.requirements else "",
        usage=_USAGE_FOR_AUDIO if pipeline.spec.takes_audio else _USAGE_FOR_TABLES,
        program=_PROGRAM_FOLDER,
        weights=_NOTE_ON_WEIGHTS if "transformers" in pipeline.spec.requirements else "",
    )
