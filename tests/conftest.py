import os
import signal
import uuid
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

from cry_experiments.data.named.synthetic import generate

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# Idle threads of OpenBLAS and OpenMP would spin, on the cores that the other test processes need.
os.environ |= {"OPENBLAS_THREAD_TIMEOUT": "4", "OMP_WAIT_POLICY": "PASSIVE"}
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SHAPE = {"hunger": (48, 16), "pain": (36, 14), "tiredness": (18, 9)}


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("CRY_TEST_SLOW"):
        pytest.skip("CRY_TEST_SLOW is not set")


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """A folder that all test processes share, so that audio is generated and extracted once."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _own_stores(common, tmp_path_factory):
    workplace = tmp_path_factory.mktemp("workplace")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("MLFLOW_", "CRY_OPTUNA"))]:
            patch.delenv(name)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("CRY_HOME", str(common / "home"))
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workplace.as_posix()}/mlflow.db")
        patch.chdir(workplace)
        yield


def _generated(folder, **options):
    with FileLock(folder.with_suffix(".lock")):
        return folder if folder.exists() else generate(folder, SHAPE, infants=20, **options)


@pytest.fixture(scope="session")
def cries(common):
    """102 synthetic clips whose classes can be learnt."""
    return _generated(common / "cries")


@pytest.fixture(scope="session")
def cueless_cries(common):
    return _generated(common / "cueless", cue=0, seed=1)


@pytest.fixture(scope="session")
def tiny_resnet(common):
    from transformers import ResNetConfig, ResNetModel

    config = ResNetConfig(embedding_size=8, hidden_sizes=[8, 16, 16, 32], depths=[1] * 4, layer_type="basic")
    return _saved(common / "resnet", lambda: ResNetModel(config))


@pytest.fixture(scope="session")
def tiny_whisper(common):
    from transformers import WhisperConfig, WhisperModel

    sizes = {"layers": 2, "attention_heads": 2, "ffn_dim": 16}
    both = {f"{half}_{name}": size for half in ("encoder", "decoder") for name, size in sizes.items()}
    return _saved(common / "whisper", lambda: WhisperModel(WhisperConfig(d_model=8, init_std=0.2, **both)))


def _saved(folder, network):
    import torch

    with FileLock(folder.with_suffix(".lock")), torch.random.fork_rng():
        if not folder.exists():
            torch.manual_seed(0)
            network().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def corpora():
    if not os.environ.get("CRY_TEST_CORPORA"):
        pytest.skip("CRY_TEST_CORPORA is not set")
    return Path(os.environ["CRY_TEST_CORPORA"])


@pytest.fixture(scope="session")
def client():
    from cry_experiments.tracking.client import connect

    return connect()


@pytest.fixture
def experiment():
    return f"test-{uuid.uuid4().hex[:8]}"
