"""constraints.txt and conda.yaml, which `make lock` writes, and what make installs from them."""

import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions, requires

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cry_experiments.common.paths import PACKAGES
from tests.support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CONDA = yaml.safe_load((ROOT / "conda.yaml").read_text())
LOCK = (ROOT / "constraints.txt").read_text().splitlines()[1:]


def versions(pins):
    return dict(pin.split()[0].split("==") for pin in pins)


def needed_by(requirements):
    """Return the names of these packages and of all that they need on this machine."""
    names, waiting = set(), list(requirements)
    for requirement in map(Requirement, waiting):
        name = canonicalize_name(requirement.name)
        if name not in names and (not requirement.marker or requirement.marker.evaluate({"extra": ""})):
            names.add(name)
            waiting += requires(name) or []
    return names


def test_the_lock_has_a_version_in_range_for_each_dependency_and_names_no_place():
    extras = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
    for requirement in map(Requirement, [*PROJECT["dependencies"], *extras]):
        if requirement.name != PROJECT["name"]:
            assert versions(LOCK)[canonicalize_name(requirement.name)] in requirement.specifier
    assert [pin for pin in LOCK if "/" in pin or "+" in pin] == []


def test_what_a_module_imports_as_it_loads_is_a_dependency_and_no_extra():
    code = "\n".join(path.read_text("utf-8") for name in PACKAGES for path in (ROOT / name).rglob("*.py"))
    modules = set(re.findall(r"^(?:from (?=\S+ import )|import )(\w+)", code, re.MULTILINE))
    modules -= {*sys.stdlib_module_names, *PACKAGES}
    dependencies = {Requirement(line).name for line in PROJECT["dependencies"]}
    providers = packages_distributions()
    assert "numpy" in modules
    assert {name for name in modules if dependencies.isdisjoint(map(canonicalize_name, providers[name]))} == set()


def test_conda_has_the_locks_version_of_all_that_a_run_needs_and_no_more():
    pinned = versions(CONDA["dependencies"][-1]["pip"])
    assert pinned.items() <= versions(LOCK).items()
    assert f"pytorch={versions(LOCK)['torch']}" in CONDA["dependencies"]
    assert needed_by(PROJECT["dependencies"]) - needed_by(["torch"]) <= pinned.keys()
    assert pinned.keys().isdisjoint({"mypy", "playwright", "boto3", "dask", "torch", "triton", "nvidia-cublas"})
    assert CONDA["channels"] == ["conda-forge"]


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("system", "has_gpu", "arguments", "takes_cpu_torch", "takes_dev"),
    [
        ("Linux", False, ["run"], True, False),
        ("Linux", False, ["test"], True, True),
        ("Linux", False, ["run", "CUDA=yes"], False, False),
        ("Linux", True, ["run"], False, False),
        ("Linux", True, ["run", "CUDA=no"], True, False),
        ("Darwin", False, ["run"], False, False),
    ],
)
def test_make_installs_cuda_only_for_a_gpu_and_the_tools_only_for_tests(
    system, has_gpu, arguments, takes_cpu_torch, takes_dev, tmp_path
):
    for name, script in {"uname": f"echo {system}", "nvidia-smi": "true" if has_gpu else "false"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    command = [shutil.which("make"), "--dry-run", "--always-make", *arguments]
    steps = subprocess.check_output(command, cwd=ROOT, env={"PATH": str(tmp_path)}, text=True)
    assert ("/whl/cpu" in steps, "[dev]" in steps) == (takes_cpu_torch, takes_dev)
