"""Pretrained weights, from the Hugging Face hub or from a folder."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from feature_store.errors import InputError
from feature_store.runtime.files import file_digest, fingerprint


@dataclass(frozen=True)
class Pretrained:
    place: str
    """A name on the hub, or an absolute path."""
    revision: str
    """A commit on the hub, or a digest of the folder's files."""

    def __str__(self) -> str:
        return f"{self.place}@{self.revision}"

    @property
    def folder(self) -> Path:
        """Where its configuration is."""
        return Path(self.place) if self._is_local else _hub_folder(self.place, self.revision)

    @property
    def _is_local(self) -> bool:
        return Path(self.place).is_absolute()

    def load(self, architecture: Any, **options: Any) -> Any:
        """`architecture` is a transformers model class. Only safetensors are read, as a pickle could run code."""
        from transformers.utils import logging as transformers_logging

        transformers_logging.set_verbosity_error()
        transformers_logging.disable_progress_bar()
        options |= {"use_safetensors": True, "output_loading_info": True, "dtype": "float32"}
        options |= {} if self._is_local else {"revision": self.revision}
        try:
            network, report = _from_hub_or_cache(partial(architecture.from_pretrained, self.place, **options))
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"Can't load the weights of {self.place}: {str(error).splitlines()[0]}") from error
        if report["missing_keys"]:  # transformers has filled them with random numbers
            raise InputError(f"{self.place} doesn't hold the weights of a {architecture.__name__}.")
        return network


@cache
def find_pretrained(spelling: str) -> Pretrained:
    """From a hub name or a folder, either of which may end in `@revision`."""
    require_working_torchvision()
    pinned = "@" in spelling and not Path(spelling).expanduser().is_dir()
    place, revision = spelling.rsplit("@", 1) if pinned else (spelling, None)
    folder = Path(place).expanduser()
    if not (folder.is_dir() or folder.is_absolute()):
        return Pretrained(place, _hub_folder(place, revision).name)
    files = [folder / "config.json", *sorted(folder.glob("*.safetensors"))]
    if len(files) == 1 or not files[0].is_file():
        raise InputError(f"{folder} has no weights. It should hold a config.json and a model.safetensors.")
    digest = fingerprint([file_digest(file) for file in files])
    if revision not in (None, digest):
        raise InputError(f"The weights in {folder} are no longer those of revision {revision}. Put those back.")
    return Pretrained(str(folder.resolve()), digest)


@cache
def _hub_folder(name: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Path(_from_hub_or_cache(partial(hf_hub_download, name, "config.json", revision=revision))).parent
    except (OSError, ValueError) as error:
        raise InputError(
            f"'{name}' is no folder here, and can't be fetched from the Hugging Face hub ({type(error).__name__}). "
            "Check the name and the network, or give a folder with its files."
        ) from error


def _from_hub_or_cache(fetch: Callable[..., Any]) -> Any:
    """The hub's client turns to its cache when the network is down, but not when a proxy refuses it."""
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    try:
        return fetch()
    except httpx.TransportError:
        return fetch(local_files_only=True)


@cache
def require_working_torchvision() -> None:
    """Lightning and transformers import it if it is there, and one that was built for another torch stops them."""
    try:
        if find_spec("torchvision"):
            import_module("torchvision")
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise InputError(
            "The installed torchvision doesn't work with this torch, and cry-experiments doesn't need it. "
            "Run `pip uninstall -y torchvision`, and in a notebook restart the session."
        ) from error
