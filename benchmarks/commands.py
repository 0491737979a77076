"""python -m benchmarks.commands CORPUS [PART ...]: whole commands, against nkululeko and release 0.3.0.

The parts are svm, tabnet, demo, sweep and tenfold. The rivals are installed once, in environments of their own, under
`.bench` or the folder that CRY_BENCH_ENVIRONMENTS names.
"""

import compileall
import configparser
import os
import re
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from benchmarks.measuring import HEADER, Cost, Result, measured, row
from cry_experiments.common.paths import PACKAGES
from cry_experiments.config import Config
from cry_experiments.data.corpus import read_labelled_clips
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.named.synthetic import DEMO_SHAPE, generate
from cry_experiments.data.sources import locate

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENTS = Path(os.environ.get("CRY_BENCH_ENVIRONMENTS", ROOT / ".bench")).resolve()
PEER, RELEASE = "nkululeko==1.14.1", f"git+{ROOT.as_uri()}@ccb1c74"
RELEASE_NAME = "0.3.0"
PARTS = ("svm", "tabnet", "demo", "sweep", "tenfold")
RUNS = {"cold": 1, "warm": 3}


def installed(name: str, *requirements: str) -> Path:
    """Gives the Python of an environment that has these requirements, and the torch that this one has."""
    folder = ENVIRONMENTS / name
    python, complete = folder / "bin" / "python", folder / ".installed"
    if not complete.exists():
        print(f"Installing {name} in {folder}.", file=sys.stderr)
        venv.create(folder, with_pip=True, symlinks=True)
        torch = f"torch=={version('torch').partition('+')[0]}"
        subprocess.run([python, "-m", "pip", "install", "--quiet", torch, *requirements], check=True, env=_isolated())
        complete.touch()
    return python


def _isolated() -> dict[str, str]:
    """This environment, less whatever would lead a command to other code or to the user's stores."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("PYTHONPATH", "MLFLOW_", "CRY_"))}


@dataclass(frozen=True)
class Program:
    """A command, with a folder of its own for its features and its results."""

    command: tuple[str | Path, ...]
    folder: Path
    code: Path | None = None

    def __call__(self, *arguments: str | Path, runs: int = 1) -> Cost:
        """Gives the least time of so many runs, with the output as its detail."""
        self.folder.mkdir(exist_ok=True)
        environment = _isolated() | {"CRY_HOME": str(self.folder / "home"), "MLFLOW_DISABLE_TELEMETRY": "true"}
        environment |= {"PYTHONPATH": str(self.code)} if self.code else {}
        seconds = []
        for _ in range(runs):
            started = time.perf_counter()
            done = subprocess.run(
                [*self.command, *arguments], cwd=self.folder, env=environment, capture_output=True, text=True
            )
            seconds.append(time.perf_counter() - started)
            if done.returncode:
                raise RuntimeError(f"{done.args} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return Cost(min(seconds), detail=done.stdout)

    def cold(self) -> "Program":
        """Gives the same command with an empty folder."""
        return replace(self, folder=Path(tempfile.mkdtemp(dir=self.folder.parent)))


def peer_configuration(data: str, folder: Path) -> Path:
    """ComParE, standardised, and a linear SVM with balanced classes on five folds by speaker."""
    clips = read_labelled_clips(locate(data), Config(), FeatureSpec()).clips
    table = clips[["path", "label", "subject"]].set_axis(["file", "reason", "speaker"], axis=1)
    table.to_csv(folder / "corpus.csv", index=False)
    configuration = configparser.ConfigParser()
    configuration.optionxform = str
    configuration.read_dict(
        {
            "EXP": {"root": folder / "peer", "name": "svm"},
            "DATA": {
                "databases": ["corpus"],
                "corpus": folder / "corpus.csv",
                "corpus.type": "csv",
                "corpus.audio_path": "",
                "target": "reason",
                "labels": sorted(set(clips["label"])),
            },
            "FEATS": {"type": ["os"], "set": "ComParE_2016", "scale": "standard"},
            "MODEL": {"type": "svm", "kernel": "linear", "class_weight": True, "logo": 5, "n_jobs": os.cpu_count()},
        }
    )
    with (folder / "peer.ini").open("w", encoding="utf-8") as file:
        configuration.write(file)
    return folder / "peer.ini"


def run(data: str, *parts: str) -> Iterator[Result]:
    parts = parts or PARTS
    data = str(locate(data).path)
    for package in PACKAGES:  # as pip has done for the others
        compileall.compile_dir(ROOT / package, quiet=1)

    with tempfile.TemporaryDirectory() as scratch:
        ours = Program((sys.executable, "-m", "cry_experiments"), Path(scratch, "ours"), ROOT)
        if "svm" in parts:
            peer = Program((installed("nkululeko", PEER), "-m", "nkululeko.nkululeko"), Path(scratch, "peer"))
            yield from _against_the_peer(data, ours.cold(), peer, peer_configuration(data, Path(scratch)))
        if {"tabnet", "demo", "sweep"} & set(parts):
            python = installed(RELEASE_NAME, "--constraint", str(ROOT / "constraints.txt"), RELEASE)
            release = Program((python, "-m", "cry_experiments"), Path(scratch, "release"))
            yield from _against_the_release(data, (ours, release), parts)
        if "tenfold" in parts:
            yield from _at_ten_times_the_size(ours, Path(scratch))


def _against_the_peer(data: str, ours: Program, peer: Program, configuration: Path) -> Iterator[Result]:
    for state, runs in RUNS.items():
        our_cost = ours("train", "linear_svc", "--data", data, "--augment", "none", runs=runs)
        matched = "with" if "Matched" in our_cost.detail else "without"
        work = f"`cry train linear_svc --augment none`, {state}, {matched} a matched test"
        yield Result(work, our_cost, peer("--config", configuration, runs=runs), PEER)


def _against_the_release(data: str, programs: tuple[Program, Program], parts: tuple[str, ...]) -> Iterator[Result]:
    note = f"release {RELEASE_NAME}"
    if "demo" in parts:
        yield Result("The demo's first run", *(program.cold()("train", "tabnet") for program in programs), note)
    if not {"tabnet", "sweep"} & set(parts):
        return

    for state, runs in RUNS.items():
        trained = [program("train", "tabnet", "--data", data, runs=runs) for program in programs]
        yield Result(f"`cry train tabnet`, {state}", *trained, note)

    clip = read_labelled_clips(locate(data), Config(), FeatureSpec()).clips["path"].iloc[0]
    models = [re.findall(r"cry predict (\S+)", cost.detail)[-1] for cost in trained]
    costs = [
        program("predict", model, clip, runs=RUNS["warm"]) for program, model in zip(programs, models, strict=True)
    ]
    yield Result("`cry predict`, one clip, TabNet", *costs, note)

    if "sweep" in parts:
        costs = [program("sweep", "tabnet", "--data", data, "--trials", "10") for program in programs]
        yield Result("`cry sweep tabnet`, ten trials", *costs, note)


def _at_ten_times_the_size(ours: Program, scratch: Path) -> Iterator[Result]:
    """Train from an empty store on generated cries: as many as a usual corpus has, and ten times that."""
    for times in (1, 10):
        shape = dict.fromkeys(DEMO_SHAPE, (50 * times, 10 * times))
        corpus = generate(scratch / f"corpus{times}", shape, infants=20 * times)
        with measured() as cost:
            ours.cold()("train", "tabnet", "--data", corpus)
        yield Result(f"`cry train tabnet`, cold, {len(shape) * 50 * times:,} generated clips", cost, None)


if __name__ == "__main__":
    print(HEADER)
    for result in run(*sys.argv[1:]):
        print(row(result), flush=True)
