"""What `--data` refers to."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cry_experiments.common.paths import home
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.named import donateacry, pain, synthetic
from cry_experiments.data.readers import read_corpus
from cry_experiments.data.readers.table import manifest_of
from cry_experiments.data.tables.files import table_of
from feature_store.errors import InputError

_DATA_FRAME = "DataFrame"


@dataclass(frozen=True)
class Source:
    name: str
    path: Path
    data: str
    """The value of `--data` that finds it from any folder."""
    frame: pd.DataFrame | None = None

    def read(self, label: str | None) -> Manifest:
        """`label` is the column that is to be predicted, or None if no label is needed."""
        if self.frame is None:
            return read_corpus(self.path, label)
        return manifest_of(replace(table_of(self.frame, self.path, label or "label"), label=label))

    @property
    def synthetic(self) -> bool:
        return ((self.path if self.path.is_dir() else self.path.parent) / synthetic.MARKER).exists()

    @property
    def title(self) -> str:
        return f"{self.name} (synthetic)" if self.synthetic else self.name


def locate(data: str | Path | pd.DataFrame) -> Source:
    if isinstance(data, pd.DataFrame):
        return Source(_DATA_FRAME, Path.cwd() / _DATA_FRAME, _DATA_FRAME, data)
    if not isinstance(data, str | Path):
        raise InputError(
            f"`data` takes a path, the name of a corpus or a DataFrame, and this is a {type(data).__name__}."
        )
    data = str(data)
    if data == "demo":
        return Source(data, synthetic.demo(home() / "corpora" / "demo-1"), data)
    if data == "donateacry":
        return Source(data, donateacry.download(home() / "corpora" / f"donateacry-{donateacry.COMMIT[:7]}"), data)
    if data == "pain" and not Path(data).exists():  # a class folder often has this name
        return Source(data, pain.download(home() / "corpora" / f"pain-{pain.COMMIT[:7]}"), data)
    path = Path(data).expanduser().resolve()
    if not path.exists():
        raise InputError(f"{path} doesn't exist. --data takes a folder, a table, `pain`, `donateacry` or `demo`.")
    name = path.name if path.is_dir() else path.parent.name if path.stem.lower() == "manifest" else path.stem
    return Source(name, path, str(path))
