"""What `--data` refers to."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cry_experiments.data.named import donateacry, pain, synthetic
from cry_experiments.home import home
from feature_store.errors import InputError

Paths = str | Path | Iterable[str | Path]


@dataclass(frozen=True)
class Source:
    name: str
    path: Path
    data: str
    """The value of `--data` that finds it from any folder."""

    @property
    def synthetic(self) -> bool:
        return ((self.path if self.path.is_dir() else self.path.parent) / synthetic.MARKER).exists()

    @property
    def title(self) -> str:
        return f"{self.name} (synthetic)" if self.synthetic else self.name


def locate(data: str) -> Source:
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


def as_paths(arguments: Iterable[Paths]) -> list[Path]:
    return [Path(path).expanduser() for own in arguments for path in ([own] if isinstance(own, str | Path) else own)]
