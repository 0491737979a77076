"""The base of the pretrained encoders. Their features are the mean and deviation of every layer, over a clip."""

import ctypes
import logging
import math
import os
import platform
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from feature_store.errors import InputError
from feature_store.extractors import Extractor, extractor_names
from feature_store.pretrained import Pretrained, find_pretrained
from feature_store.runtime.interruptions import allow_interruption

if TYPE_CHECKING:
    from torch import Tensor

_failed_devices: set[str] = set()


@dataclass(frozen=True)
class Encoder(Extractor):
    """A pretrained transformer as an extractor. It pools over the clip's real length, with no padding.

    Attributes:
        name: The `model_type` of the weights that it takes.
        weights: A name on the hub or a folder, either of which may end in `@revision`.
        title: Its name in messages.
        size_keys: What `config.json` calls the number of layers, and their width.
        other_files: The model's files that decide the values, besides its configuration and weights.
    """

    weights: str
    requirements = ("torch", "transformers", "huggingface-hub", "threadpoolctl")
    title: ClassVar[str]
    size_keys: ClassVar[tuple[str, str]]
    other_files: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def load_network(cls, pretrained: Pretrained) -> Any:
        """Load the part of the model that `hidden_states` needs."""

    @abstractmethod
    def max_samples(self, network: Any) -> int:
        """Return how many samples the network takes at once. A longer clip is split into equal pieces."""

    @abstractmethod
    def hidden_states(self, network: Any, samples: np.ndarray) -> Iterable["Tensor"]:
        """Return the input of each layer and then the encoder's output, each as a batch of one."""

    @cached_property
    def pretrained(self) -> Pretrained:
        return find_pretrained(self.weights, self.other_files)

    @property
    def spelling(self) -> str:
        return f"{self.name}:{self.pretrained}"

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {"revision": self.pretrained.revision, "pooling": "mean,deviation", "sample_rate": self.sample_rate}

    def variant(self, argument: str) -> Self:
        return replace(self, weights=argument)

    def feature_names(self) -> list[str]:
        n_layers, width = self._read_size()
        prefix = f"{self.name}_" if self.name[-1].isdigit() else self.name
        columns = product(range(n_layers + 1), ("mean", "deviation"), range(width))
        return [f"{prefix}{layer}_{statistic}{unit}" for layer, statistic, unit in columns]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        import torch

        if "cuda" not in _failed_devices and torch.cuda.is_available():
            try:
                return self._encode(samples, "cuda")
            except (RuntimeError, AssertionError) as error:  # other workers fill it, or torch has no kernels for it
                cause = str(error).partition("\n")[0]
                logging.getLogger(__name__).warning(f"{self.title} can't use the GPU ({cause}). The CPU is used.")
            _failed_devices.add("cuda")
            _prepare_network.cache_clear()
        return self._encode(samples, "cpu")

    def _read_size(self) -> tuple[int, int]:
        """Return the number of layers and their width. Raises InputError for the weights of another architecture."""
        config = self.pretrained.read_json("config.json")
        place = self.pretrained.place

        model_type = config.get("model_type")
        if model_type != self.name:
            advice = f"{model_type}:{place}" if model_type in extractor_names() else f"{self.name} alone"
            raise InputError(
                f"{place} is no {self.title} model: its model_type is {model_type}. Try --features {advice}."
            )
        for key in self.size_keys:
            if key not in config:
                raise InputError(f"The config.json of {place} has no {key}. Save the model with save_pretrained.")

        layers_key, width_key = self.size_keys
        return config[layers_key], config[width_key]

    def _encode(self, samples: np.ndarray, device: str) -> np.ndarray:
        network = _prepare_network(type(self), self.pretrained, device)
        pieces = np.array_split(samples, math.ceil(len(samples) / self.max_samples(network)))
        moments = []
        with _one_thread(), _without_tf32(device):
            for piece in pieces:
                allow_interruption()
                moments.append([_moments(states) for states in self.hidden_states(network, piece)])
        _release_free_memory()

        mean, mean_square = np.mean(moments, axis=0).swapaxes(0, 1)
        deviation = np.sqrt((mean_square - mean**2).clip(min=0))
        return np.hstack([mean, deviation]).ravel().astype(np.float32)


def _moments(states: "Tensor") -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the mean square of each unit over time."""
    frames = states[0].cpu().double().numpy()
    return frames.mean(axis=0), (frames**2).mean(axis=0)


@cache
def _prepare_network(encoder: type[Encoder], pretrained: Pretrained, device: str) -> Any:
    """Load a network once in each process, and make it ready for inference."""
    import torch
    from torch.nn.utils import parametrize

    _limit_onednn_caches()
    network = encoder.load_network(pretrained).eval()
    has_onednn = device == "cpu" and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    for module in list(network.modules()):
        if parametrize.is_parametrized(module, "weight"):  # it would be normalised again for each clip
            with _one_thread():
                parametrize.remove_parametrizations(module, "weight")
        if has_onednn and isinstance(module, torch.nn.Linear):
            _route_through_onednn(module)
    return network.requires_grad_(False).to(device)


def _limit_onednn_caches() -> None:
    """Bound the caches of compiled kernels, to which each length of clip adds more.

    oneDNN documents the first variable. The second is read by ideep, torch's wrapper of it, and is undocumented.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "256")


def _route_through_onednn(linear: Any) -> None:
    """Make a linear layer multiply with oneDNN. On AMD processors, MKL's products take twice as long."""
    linear.register_forward_pre_hook(lambda _, inputs: inputs[0].to_mkldnn())
    linear.register_forward_hook(lambda _, inputs, output: output.to_dense())


def _one_thread() -> Any:
    """Return a context that allows one thread. The number of threads changes how sums are rounded."""
    import torch

    torch.get_num_threads()  # torch sets a new thread's count at its first use, which would undo the limit
    return _thread_pools().limit(limits=1)


@cache
def _thread_pools() -> ThreadpoolController:
    """Find the libraries that are loaded, torch's among them, which takes too long to do for each clip."""
    return ThreadpoolController()


def _release_free_memory() -> None:
    """Return freed memory to the system.

    Clips of many lengths leave glibc's heap full of holes, and loky restarts a worker that grows by 300 MB.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _without_tf32(device: str) -> AbstractContextManager[None]:
    """Return a context with full precision. A GPU's convolutions keep three digits by default, unlike a CPU's."""
    from torch.backends import cudnn

    if device != "cuda":
        return nullcontext()
    return cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
