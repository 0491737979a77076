"""The device that a network trains on, and its random state."""

from contextlib import AbstractContextManager
from functools import cache

import torch
from torch import Tensor

from cry_experiments.common.progress import say
from feature_store.errors import InputError


@cache
def choose_device(asked: str) -> str:
    """Returns the device asked for or, for `auto`, a GPU that torch can compute on, or else the CPU."""
    if asked == "cpu":
        return asked
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    devices = [name for name, present in available.items() if present]
    devices += [f"cuda:{number}" for number in range(torch.cuda.device_count())]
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


def forked_rng(device: str) -> AbstractContextManager[None]:
    """Restores the random state of the CPU and of this device. By default torch would start every GPU for that."""
    place = torch.device(device)
    return torch.random.fork_rng([] if place.type == "cpu" else [place.index or 0], device_type=place.type)


def rng_states(device: str) -> dict[str, Tensor]:
    """Returns the random states of the CPU and of this device, by their types."""
    place = torch.device(device)
    on_gpu = {} if place.type == "cpu" else {place.type: torch.get_device_module(place).get_rng_state(place)}
    return {"cpu": torch.get_rng_state(), **on_gpu}


def set_rng_states(states: dict[str, Tensor], device: str) -> None:
    """On a cluster, a fit may go on with another type of device, which keeps the state that it has."""
    torch.set_rng_state(states["cpu"])
    place = torch.device(device)
    if place.type != "cpu" and place.type in states:
        torch.get_device_module(place).set_rng_state(states[place.type], place)
