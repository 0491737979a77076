"""Pretrained weights, from the Hugging Face hub or from a folder."""

import json
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

from feature_store.errors import InputError
from feature_store.runtime.files import file_digest, short_digest


@dataclass(frozen=True)
class Pretrained:
    """One exact version of a pretrained model.

    Attributes:
        place: A name on the hub, or an absolute path.
        revision: A commit on the hub, or a digest of the folder's files.
    """

    place: str
    revision: str

    def __str__(self) -> str:
        return f"{self.place}@{self.revision}"

    @property
    def folder(self) -> Path:
        """The folder that holds its configuration."""
        return Path(self.place) if self._is_local else _fetch_folder(self.place, self.revision)

    @property
    def _is_local(self) -> bool:
        return Path(self.place).is_absolute()

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the contents of one of the model's JSON files, which are empty if it has no such file."""
        path = Path(self.place, name) if self._is_local else _fetch_file(self.place, name, self.revision)
        try:
            return dict(json.loads(path.read_bytes())) if path and path.exists() else {}
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"Can't read the {name} of {self.place} ({error}). Fetch or save it again.") from error

    def load(self, architecture: Any, **options: Any) -> Any:
        """Load the weights into a transformers model class. From a `.bin` file, torch reads nothing but tensors."""
        from safetensors import SafetensorError
        from transformers.utils import logging as transformers_logging

        transformers_logging.set_verbosity_error()
        transformers_logging.disable_progress_bar()
        os.environ["DISABLE_SAFETENSORS_CONVERSION"] = "1"  # or it asks a bot to convert a .bin, and fetches that too
        options |= {"weights_only": True, "output_loading_info": True, "dtype": "float32"}
        if not self._is_local:
            options["revision"] = self.revision

        fetch = partial(architecture.from_pretrained, self.place, **options)
        try:
            try:
                network, report = fetch(local_files_only=True)  # a commit's files never change
            except OSError:
                network, report = _from_hub_or_cache(fetch)
        except (UnpicklingError, EOFError, SafetensorError) as error:
            raise InputError(
                f"The weights of {self.place} are damaged, or hold more than tensors. "
                "Fetch them again (a git clone needs `git lfs pull`), or save them as safetensors."
            ) from error
        except (OSError, ValueError, RuntimeError) as error:
            raise InputError(f"Can't load the weights of {self.place}: {str(error).splitlines()[0]}") from error
        if report["missing_keys"]:  # transformers has filled them with random numbers
            raise InputError(f"{self.place} doesn't hold the weights of a {architecture.__name__}.")
        return network


@cache
def find_pretrained(spelling: str, other_files: tuple[str, ...] = ()) -> Pretrained:
    """Return the exact version of a model, given a hub name or a folder. Either may end in `@revision`.

    A folder's revision covers its configuration, its weights, and those of `other_files` that it has.
    """
    require_working_torchvision()
    place = spelling
    revision = None
    if "@" in spelling and not Path(spelling).expanduser().is_dir():
        place, revision = spelling.rsplit("@", 1)

    folder = Path(place).expanduser()
    if not folder.is_dir() and not folder.is_absolute():
        return Pretrained(place, _fetch_folder(place, revision).name)

    digest = _digest_folder(folder, other_files)
    if revision not in (None, digest):
        raise InputError(f"The model's files in {folder} are no longer those of revision {revision}. Put those back.")
    return Pretrained(str(folder.resolve()), digest)


def _digest_folder(folder: Path, other_files: tuple[str, ...]) -> str:
    config = folder / "config.json"
    weights = sorted(folder.glob("*.safetensors"))
    if not any(folder.glob("model*.safetensors")):
        weights += sorted(folder.glob("pytorch_model*.bin"))
    if not weights or not config.is_file():
        raise InputError(
            f"{folder} has no weights. It should hold a config.json, and a model.safetensors or pytorch_model.bin."
        )

    others = [folder / name for name in other_files if (folder / name).is_file()]
    return short_digest([file_digest(file) for file in [config, *weights, *others]])


def _fetch_folder(name: str, revision: str | None) -> Path:
    config = _fetch_file(name, "config.json", revision)
    if config is None:
        raise InputError(f"{name} has no config.json on the Hugging Face hub. Give a model that transformers can load.")
    return config.parent


@cache
def _fetch_file(name: str, file: str, revision: str | None) -> Path | None:
    """Fetch one of a model's files. Return None only if the hub has said, now or earlier, that it doesn't exist."""
    from huggingface_hub import _CACHED_NO_EXIST, hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        if revision and try_to_load_from_cache(name, file, revision=revision) is _CACHED_NO_EXIST:
            return None
        return Path(_from_hub_or_cache(partial(hf_hub_download, name, file, revision=revision)))
    except RemoteEntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        raise InputError(
            f"'{name}' is no folder here, and its {file} can't be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, or give a folder with its files."
        ) from error


def _from_hub_or_cache(fetch: Callable[..., Any]) -> Any:
    """Fetch, or else use the cache. The hub's client does so when the network is down, but not if a proxy refuses."""
    from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

    try:
        return fetch()
    except httpx.TransportError:
        return fetch(local_files_only=True)


@cache
def require_working_torchvision() -> None:
    """Raise InputError if torchvision is installed but doesn't import.

    Lightning and transformers import it if it is there, and one that was built for another torch stops them.
    """
    try:
        if find_spec("torchvision"):
            import_module("torchvision")
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        raise InputError(
            "The installed torchvision doesn't work with this torch, and cry-experiments doesn't need it. "
            "Run `pip uninstall -y torchvision`, and in a notebook restart the session."
        ) from error
