"""The device that a network trains on, and its random state."""

from contextlib import AbstractContextManager
from functools import cache

import torch
from torch import Tensor

from cry_experiments.common.progress import say
from feature_store.errors import InputError


@cache
def choose_device(asked: str) -> str:
    """Return the device asked for or, for `auto`, a GPU that torch can compute on, or else the CPU."""
    if asked == "cpu":
        return asked
    devices = _available_devices()
    if asked not in ("auto", *devices):
        raise InputError(f"--device {asked} is not available here. Available: auto, {', '.join(devices)}.")

    device = devices[0] if asked == "auto" else asked
    try:
        torch.ones(1, device=device).add(1).item()  # a GPU is "available" even if this build has no kernels for it
    except (RuntimeError, AssertionError) as error:
        problem = f"torch {torch.__version__} can't compute on {device} ({str(error).splitlines()[0]})."
        advice = "For this GPU, install the build that https://pytorch.org/get-started names."
        if asked != "auto":
            raise InputError(f"{problem} {advice} Or give --device cpu.") from error
        say(f"{problem} The CPU is used. {advice}")
        return "cpu"
    return device


def _available_devices() -> list[str]:
    """List the names that `--device` takes here, the best first."""
    devices = []
    if torch.cuda.is_available():
        devices.append("cuda")
    if torch.backends.mps.is_available():
        devices.append("mps")
    devices.append("cpu")
    return devices + [f"cuda:{number}" for number in range(torch.cuda.device_count())]


def forked_rng(device: str) -> AbstractContextManager[None]:
    """Restore the random state of the CPU and of this device on exit. By default torch would start every GPU."""
    target = torch.device(device)
    gpus = [] if target.type == "cpu" else [target.index or 0]
    return torch.random.fork_rng(gpus, device_type=target.type)


def rng_states(device: str) -> dict[str, Tensor]:
    """Return the random states of the CPU and of this device, by their types."""
    target = torch.device(device)
    states = {"cpu": torch.get_rng_state()}
    if target.type != "cpu":
        states[target.type] = torch.get_device_module(target).get_rng_state(target)
    return states


def set_rng_states(states: dict[str, Tensor], device: str) -> None:
    """Restore what `rng_states` returned.

    On a cluster, a fit may go on with another type of device, which keeps the state that it has.
    """
    torch.set_rng_state(states["cpu"])
    target = torch.device(device)
    if target.type != "cpu" and target.type in states:
        torch.get_device_module(target).set_rng_state(states[target.type], target)
