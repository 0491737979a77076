"""The bath and vaccination cries of Corvin et al.: their download, and what their names say."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from cry_experiments.common.progress import progress_bar, say
from cry_experiments.data.named.downloading import download_file
from feature_store.errors import InputError
from feature_store.runtime.files import atomic_write, file_digest

COMMIT = "537b4bd8b9e8fa30368296b3abedae7343c47fc5"
URL = (
    f"https://raw.githubusercontent.com/theunissenlab/BabyCriesDiscomfortPain/{COMMIT}/OpenData/cry_sequences_22babies/"
)
DIGESTS = Path(__file__).with_name("pain.sha256")
CREDIT = 'S. Corvin et al., "Pain cues override identity cues in baby cries"; MIT licence, © 2024 Theunissen Lab'
_LABELS = {"B": "discomfort", "D": "pain"}
_DOWNLOADS_AT_ONCE = 4


def download(folder: Path, url: str = URL, digests: Path = DIGESTS) -> Path:
    """Fetch the files that are missing or changed, so that an interrupted download goes on. Then write a manifest."""
    expected = {name: digest for digest, name in map(str.split, digests.read_text(encoding="utf-8").splitlines())}
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        missing = [name for name in expected if not _is_intact(folder / name, expected[name])]
        if missing:
            say(f"Downloading {len(missing)} of {len(expected)} cries ({CREDIT}) from {url}")
            with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as threads, progress_bar("Downloading") as advance:
                fetched = threads.map(lambda name: _fetch(url + name, folder / name, expected[name]), missing)
                for done, _ in enumerate(fetched, start=1):
                    advance(done, len(missing))
        if missing or not (folder / "manifest.csv").exists():
            _write_manifest(folder / "manifest.csv", list(expected))
    return folder


def _write_manifest(path: Path, names: list[str]) -> None:
    """Write each file's subject and label. A name starts with the subject, an underscore and the label's letter."""
    lines = ["file,label,subject\n"]
    for name in names:
        subject, condition = name.split("_")[:2]
        lines.append(f"{name},{_LABELS[condition[0]]},{subject}\n")
    with atomic_write(path) as temporary:
        temporary.write_text("".join(lines), encoding="utf-8")


def _is_intact(path: Path, digest: str) -> bool:
    return path.exists() and file_digest(path) == digest


def _fetch(url: str, path: Path, digest: str) -> None:
    with atomic_write(path) as temporary:
        download_file(url, temporary, "The same command goes on from the files that have arrived.")
        if not _is_intact(temporary, digest):
            raise InputError(f"{url} is not the expected recording, and was not kept. Try again.")
