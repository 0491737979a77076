"""Finds what `--data` refers to: a path, a DataFrame, or a corpus that is known by name."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cry_experiments.common.paths import home
from cry_experiments.data.labelled_folder import find_labelled_folder, read_labelled_corpus
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.named import donateacry, pain, synthetic
from cry_experiments.data.readers import DATA_FRAME, read_corpus, read_frame
from feature_store.errors import InputError

_NAMED_CORPORA: dict[str, tuple[str, Callable[[Path], Path]]] = {
    "demo": ("demo-1", synthetic.demo),
    "donateacry": (f"donateacry-{donateacry.COMMIT[:7]}", donateacry.download),
    "pain": (f"pain-{pain.COMMIT[:7]}", pain.download),
}


@dataclass(frozen=True)
class Source:
    """Where a corpus is.

    Attributes:
        name: What reports call it.
        path: Its folder or table. For a DataFrame, a name in the working folder, from which its paths start.
        data: The value of `--data` that finds it from any folder.
    """

    name: str
    path: Path
    data: str
    frame: pd.DataFrame | None = None

    def read(self, label: str | None, subject: str | None = None) -> Manifest:
        """List its clips. `label` is the column that is to be predicted, or None if no label is needed."""
        if self.frame is not None:
            return read_frame(self.frame, label, subject)
        labelled = find_labelled_folder(self.path)
        return read_labelled_corpus(labelled, label, subject) if labelled else read_corpus(self.path, label, subject)

    @property
    def synthetic(self) -> bool:
        """Whether its cries were generated."""
        folder = self.path if self.path.is_dir() else self.path.parent
        return (folder / synthetic.MARKER).exists()

    @property
    def title(self) -> str:
        """Its name, with a warning if it is synthetic."""
        return f"{self.name} (synthetic)" if self.synthetic else self.name


def locate(data: str | Path | pd.DataFrame, must_exist: bool = True) -> Source:
    """Return the source that `data` refers to. If it `must_exist`, a named corpus is downloaded or generated."""
    if isinstance(data, pd.DataFrame):
        return Source(DATA_FRAME, Path.cwd() / DATA_FRAME, DATA_FRAME, data)
    if not isinstance(data, str | Path):
        raise InputError(
            f"`data` takes a path, the name of a corpus or a DataFrame, and this is a {type(data).__name__}."
        )

    data = str(data)
    if data in _NAMED_CORPORA and not Path(data).exists():
        folder_name, fetch = _NAMED_CORPORA[data]
        folder = home() / "corpora" / folder_name
        return Source(data, fetch(folder) if must_exist else folder, data)

    path = Path(data).expanduser().resolve()
    if must_exist and not path.exists():
        raise InputError(f"{path} doesn't exist. --data takes a folder, a table, `pain`, `donateacry` or `demo`.")
    return Source(_name_corpus(path), path, str(path))


def _name_corpus(path: Path) -> str:
    if path.is_dir():
        return path.name
    return path.parent.name if path.stem.lower() == "manifest" else path.stem
