"""A pretrained encoder as a feature set: the mean and deviation of every layer, over the clip's real length."""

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
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from feature_store.errors import InputError
from feature_store.extractors import Extractor
from feature_store.pretrained import Pretrained, find_pretrained
from feature_store.runtime.plugins import plugin_names

if TYPE_CHECKING:
    from torch import Tensor

_failed_devices: set[str] = set()


@dataclass(frozen=True)
class Encoder(Extractor):
    """Its `name` is the `model_type` of the weights that it takes."""

    weights: str
    """A name on the hub or a folder, either of which may end in `@revision`."""
    requirements = ("torch", "transformers", "huggingface-hub", "threadpoolctl")
    title: ClassVar[str]
    size_keys: ClassVar[tuple[str, str]]
    """What `config.json` calls the number of layers, and their width."""
    other_files: ClassVar[tuple[str, ...]] = ()
    """The model's files that decide the values, besides its configuration and weights."""

    @classmethod
    @abstractmethod
    def network(cls, pretrained: Pretrained) -> Any:
        """Loads the part of the model that `hidden_states` needs."""

    @abstractmethod
    def longest_piece(self, network: Any) -> int:
        """A clip of more samples than this is heard in equal pieces."""

    @abstractmethod
    def hidden_states(self, network: Any, samples: np.ndarray) -> Iterable["Tensor"]:
        """Gives the input of each layer and then the encoder's output, each as a batch of one."""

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
        config, place = self.pretrained.configuration("config.json"), self.pretrained.place
        if (found := config.get("model_type")) != self.name:
            fitting = f"{found}:{place}" if found in plugin_names(__package__) else f"{self.name} alone"
            raise InputError(f"{place} is no {self.title} model: its model_type is {found}. Try --features {fitting}.")
        if absent := [key for key in self.size_keys if key not in config]:
            raise InputError(f"The config.json of {place} has no {absent[0]}. Save the model with save_pretrained.")
        layers, width = (config[key] for key in self.size_keys)
        prefix = self.name + "_" * self.name[-1].isdigit()
        return [
            f"{prefix}{layer}_{statistic}{unit}"
            for layer in range(layers + 1)
            for statistic in ("mean", "deviation")
            for unit in range(width)
        ]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        import torch

        if "cuda" not in _failed_devices and torch.cuda.is_available():
            try:
                return self._pooled(samples, "cuda")
            except (RuntimeError, AssertionError) as error:  # other workers fill it, or torch has no kernels for it
                cause = str(error).partition("\n")[0]
                logging.getLogger(__name__).warning(f"{self.title} can't use the GPU ({cause}). The CPU is used.")
            _failed_devices.add("cuda")
            _loaded.cache_clear()
        return self._pooled(samples, "cpu")

    def _pooled(self, samples: np.ndarray, device: str) -> np.ndarray:
        network = _loaded(type(self), self.pretrained, device)
        pieces = np.array_split(samples, math.ceil(len(samples) / self.longest_piece(network)))
        with _one_thread(), _without_tf32(device):
            moments = [[_moments(states) for states in self.hidden_states(network, piece)] for piece in pieces]
        _return_free_memory()
        mean, square = np.mean(moments, axis=0).swapaxes(0, 1)
        return np.hstack([mean, np.sqrt((square - mean**2).clip(min=0))]).ravel().astype(np.float32)


def _moments(states: "Tensor") -> tuple[np.ndarray, np.ndarray]:
    frames = states[0].cpu().double().numpy()
    return frames.mean(axis=0), (frames**2).mean(axis=0)


@cache
def _loaded(kind: type[Encoder], pretrained: Pretrained, device: str) -> Any:
    import torch
    from torch.nn.utils import parametrize

    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):  # each length of clip adds its own kernels
        os.environ.setdefault(name, "256")
    network = kind.network(pretrained).eval()
    has_onednn = device == "cpu" and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    for module in list(network.modules()):
        if parametrize.is_parametrized(module, "weight"):  # it would be normalised again for each clip
            with _one_thread():
                parametrize.remove_parametrizations(module, "weight")
        if has_onednn and isinstance(module, torch.nn.Linear):  # on AMD processors, MKL's products take twice as long
            module.register_forward_pre_hook(lambda _, inputs: inputs[0].to_mkldnn())
            module.register_forward_hook(lambda _, inputs, output: output.to_dense())
    return network.requires_grad_(False).to(device)


def _one_thread() -> Any:
    """The number of threads changes how sums are rounded."""
    import torch

    torch.get_num_threads()  # torch sets a new thread's count at its first use, which would undo the limit
    return _thread_pools().limit(limits=1)


@cache
def _thread_pools() -> ThreadpoolController:
    """Finds the libraries that are loaded, torch's among them, which takes too long to do for each clip."""
    return ThreadpoolController()


def _return_free_memory() -> None:
    """Clips of many lengths leave glibc's heap full of holes, and a worker that grows by 300 MB is started again."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _without_tf32(device: str) -> AbstractContextManager[None]:
    """By default a GPU's convolutions keep three digits, and its features wouldn't be those of a CPU."""
    from torch.backends import cudnn

    return cudnn.flags(enabled=True, deterministic=True, allow_tf32=False) if device == "cuda" else nullcontext()
