"""Finds the recordings in a folder."""

import re
from collections.abc import Iterator
from pathlib import Path

_SOUND = "aac ac3 aif aifc aiff amr au awb caf eac3 flac m4a m4b m4r mka mp2 mp3 mpga oga ogg opus snd sph wma wv"
_WAVE = "bwf rf64 w64 wav wave"
_VIDEO = "3g2 3ga 3gp 3gpp asf avi flv m2ts m4v mkv mov mp4 mpeg mpg mts ogv qta ts weba webm wmv"
SUFFIXES = frozenset(f".{name}" for name in f"{_SOUND} {_WAVE} {_VIDEO}".split())

# Photographs in HEIF, AVIF and Canon's raw format begin as an MP4 file does.
_SIGNATURE = re.compile(
    rb"(RIFF|RF64)....WAVE|FORM....AIF|fLaC|OggS|caff\0|#!AMR|ID3[\2-\4]\0|\x1a\x45\xdf\xa3"
    rb"|....ftyp(?!he|mif|msf|avi|crx)",
    re.DOTALL,
)
_BACKUPS_AND_UNFINISHED = (".bak", ".old", ".orig", "~", ".tmp", ".part", ".crdownload")
_SYSTEM_FILE = re.compile(
    r"\..*|~\$.*|.*:Zone\.Identifier|__MACOSX|Icon\r|Thumbs\.db|desktop\.ini|\$RECYCLE\.BIN|@eaDir"
    r"|System Volume Information|lost\+found",
    re.DOTALL | re.IGNORECASE,
)


# Finding the recordings in a folder


def find_audio(folder: Path) -> list[Path]:
    """Return a folder's recordings at any depth, known by their extension or else by their first bytes."""
    return [file for file in walk_files(folder) if _is_audio(file)]


def walk_files(folder: Path) -> Iterator[Path]:
    """Yield a folder's files at any depth, without what operating systems and archivers leave behind."""
    for entry in sorted(folder.iterdir()):
        if _SYSTEM_FILE.fullmatch(entry.name):
            continue
        if not entry.is_dir():
            yield entry
        elif not _links_to_an_ancestor(entry):
            yield from walk_files(entry)


def _links_to_an_ancestor(folder: Path) -> bool:
    return folder.resolve() in {ancestor.resolve() for ancestor in folder.parents}


def _is_audio(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        return True
    if path.name.lower().endswith(_BACKUPS_AND_UNFINISHED) or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return bool(_SIGNATURE.match(file.read(12)))
    except OSError:
        return False
