"""The project as pip installs it, away from its checkout. Its dependencies are this environment's."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cry_experiments.data.named.synthetic import write_wav
from tests.sounds import boundaries_within, ward
from tests.support import ROOT

pytestmark = pytest.mark.slow
PACKAGES = ("cry_experiments", "feature_store")


def pip(command, *arguments):
    subprocess.run([sys.executable, "-m", "pip", command, "--quiet", "--no-deps", *arguments], check=True)


def wheel(folder):
    for name in (*PACKAGES, "pyproject.toml", "README.md"):
        (shutil.copytree if name in PACKAGES else shutil.copy)(ROOT / name, folder / "source" / name)
    pip("wheel", "--wheel-dir", folder, folder / "source")
    return next(folder.glob("*.whl"))


def repository(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is no git checkout")
    return f"git+{ROOT.as_uri()}"


def files_besides_code(root):
    found = (path for name in PACKAGES for path in (root / name).rglob("*.*"))
    return {path.relative_to(root) for path in found if path.suffix not in (".py", ".pyc")}


@pytest.mark.parametrize("source", [wheel, repository])
def test_it_brings_its_data_trains_tabnet_and_finds_cries(source, cries, client, tmp_path):
    pip("install", "--target", site := tmp_path / "site", source(tmp_path))
    assert files_besides_code(site) == files_besides_code(ROOT)
    assert (site / "cry_experiments/web/page/index.html").is_file()
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = subprocess.check_output([sys.executable, "-c", "import cry_experiments as c; print(c.__file__)"], **options)
    assert Path(where).is_relative_to(site)
    command = [site / "bin" / "cry", "train", "tabnet", "--data", cries, "--folds=2", "--jobs=1", "--json"]
    assert json.loads(subprocess.check_output(command, **options))["verdict"] == "above_chance"
    samples, true = ward(np.random.default_rng(2), 60)
    write_wav(tmp_path / "ward.wav", samples)
    command = [site / "bin" / "cry", "segment", "ward.wav", "--out", "found", "--json"]
    found = np.array(
        [
            (found_cry["start"], found_cry["end"])
            for found_cry in json.loads(subprocess.check_output(command, **options))
        ]
    )
    assert min(boundaries_within(found, true), boundaries_within(true, found)) >= 0.8
