"""The Donate-a-Cry corpus: what its file names say, and its download."""

import re
import shutil
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

from filelock import FileLock

from cry_experiments.common.progress import say
from cry_experiments.data.named.downloading import download_file
from feature_store.audio import find_audio
from feature_store.errors import InputError
from feature_store.runtime.files import file_digest, short_digest

COMMIT = "6baf5aca0460964ad072653585837f968a87c2af"
URL = f"https://github.com/gveres/donateacry-corpus/archive/{COMMIT}.zip"
# GitHub doesn't promise the same archive bytes for a commit, so it is the audio that is checked.
AUDIO_FINGERPRINT = "1c597788025218d1"
CLEANED_FOLDER = "donateacry_corpus_cleaned_and_updated_data"

_NAME = re.compile(
    r"(?P<install>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})-.+-(?P<sex>[mf])-(?P<age>\d\d)-(?P<reason>[a-z]{2})\b"
)
_SEXES = {"m": "male", "f": "female"}
_AGES = {"04": "to_8_weeks", "48": "to_8_weeks", "26": "to_6_months", "72": "older", "22": "older"}
_REASONS = {
    "hu": "hungry",
    "bu": "burping",
    "bp": "belly_pain",
    "dc": "discomfort",
    "ti": "tired",
    "lo": "lonely",
    "ch": "cold_or_hot",
    "sc": "scared",
}


def parse_name(name: str) -> dict[str, str]:
    """Return the subject, sex, age and label in a Donate-a-Cry file name, and nothing for any other name."""
    match = _NAME.search(PurePosixPath(name).name.lower())
    if match is None:
        return {}
    return {
        "subject": match["install"],
        "sex": _SEXES[match["sex"]],
        "age": _AGES.get(match["age"], ""),
        "label": _REASONS.get(match["reason"], ""),
    }


def audio_fingerprint(folder: Path) -> str:
    """Return a digest of the names and the bytes of the folder's audio files."""
    return short_digest(sorted((file.relative_to(folder).as_posix(), file_digest(file)) for file in find_audio(folder)))


def download(folder: Path, url: str = URL, expected: str = AUDIO_FINGERPRINT) -> Path:
    """Download the corpus, unless it is there already. `folder` appears only once it is complete and verified."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            say(f"Downloading Donate-a-Cry (Open Database License 1.0) from {url}")
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".download-") as scratch:
                cleaned = _fetch(url, Path(scratch))
                if cleaned is None or audio_fingerprint(cleaned) != expected:
                    raise InputError(f"The audio from {url} is not the expected corpus. Nothing was kept; try again.")
                shutil.move(cleaned, folder)
        elif audio_fingerprint(folder) != expected:
            raise InputError(f"The audio in {folder} has changed since its download. Remove it to download it again.")
    return folder


def _fetch(url: str, scratch: Path) -> Path | None:
    """Unpack the archive's cleaned audio, and return its folder, or None if the archive has none."""
    archive = scratch / "corpus.zip"
    audio = scratch / "audio"
    advice = f"You can also unpack it yourself, and give its folder {CLEANED_FOLDER} as --data."
    download_file(url, archive, advice)
    try:
        with zipfile.ZipFile(archive) as zipped:
            for member in zipped.infolist():
                _, found, inner = member.filename.partition(f"/{CLEANED_FOLDER}/")
                if found and inner:
                    member.filename = inner  # the full names pass Windows' limit for a path
                    zipped.extract(member, audio)
    except zipfile.BadZipFile as error:
        raise InputError(f"Couldn't download {url}: what arrived is no archive. {advice}") from error
    return audio if audio.exists() else None
