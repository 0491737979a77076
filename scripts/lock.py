"""python -m scripts.lock [OPTION ...]: pin every package in constraints.txt, and those that a run needs in conda.yaml.

A version that is pinned already is kept while it fits pyproject.toml. The options are those of `uv pip compile`, such
as `--upgrade` or `--upgrade-package numpy`.
"""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONSTRAINTS = ROOT / "constraints.txt"
PYTHON = "3.11"

_HEADER = "# Written by `make lock`.\n"
_LEFT_TO_CONDA = ("torch==", "setuptools==", "triton==", "cuda-", "nvidia-")
"""How the pins begin that conda's pytorch brings in a version of its own, or does without."""
_CONDA = """\
# MLflow caches the environment by this file's text, so the versions stand here and not behind `-r`.
name: cry-experiments
channels:
  - conda-forge
dependencies:
  - python={python}
  - pytorch={torch}  # unlike PyPI's, it brings CUDA only to a machine with a GPU
  - pip
  - pip:
"""


def resolve(*options: str | Path) -> list[str]:
    """Return the pins for all systems and all Pythons, with a marker on those that only some of them need."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "pyproject.toml", "--no-header", "--no-annotate"]
    command += ["--universal", "--python-version", PYTHON, "--fork-strategy", "fewest", "--no-python-downloads"]
    return subprocess.check_output([*command, *options], cwd=ROOT, text=True).splitlines()


def format_conda(pins: list[str]) -> str:
    """Return the text of conda.yaml."""
    torch = next(pin.removeprefix("torch==") for pin in pins if pin.startswith("torch=="))
    lines = [f"      - {pin}\n" for pin in pins if not pin.startswith(_LEFT_TO_CONDA)]
    return _HEADER + _CONDA.format(python=PYTHON, torch=torch) + "".join(lines)


if __name__ == "__main__":
    all_pins = resolve("--all-extras", "--output-file", CONSTRAINTS, *sys.argv[1:])
    CONSTRAINTS.write_text(_HEADER + "".join(f"{pin}\n" for pin in all_pins), encoding="utf-8")
    (ROOT / "conda.yaml").write_text(format_conda(resolve("--constraint", CONSTRAINTS)), encoding="utf-8")
