"""A small lab for the tests of `cry forget`, and a search of every byte in it."""

import re
import shutil
from contextlib import contextmanager

import pandas as pd
import pytest

from cry_experiments.data.named.synthetic import generate
from cry_experiments.data.subject_lists import add_digests
from feature_store.maintenance import list_sounds
from feature_store.parts import read_parts

SUBJECT = "baby1"
OTHERS = ["baby10", "1", "baby1-twin", "pain", "baby2"]
QUICK = {"features": "mfcc", "hear": "recording", "augment": "none", "folds": 2, "jobs": 1}


def make_corpus(folder, seed=0, stem="take"):
    """Six infants with ids that are easy to confuse. The files' names hold no id."""
    generate(folder, {"hunger": (12, 6), "pain": (12, 6)}, infants=6, seed=seed)
    table = pd.read_csv(folder / "manifest.csv")
    names = [f"{label}/{stem}{row}.wav" for row, label in enumerate(table["label"])]
    for old, new in zip(table["file"], names, strict=True):
        (folder / old).rename(folder / new)
    ids = dict(zip(sorted(set(table["subject"])), [SUBJECT, *OTHERS], strict=True))
    table.assign(file=names, subject=table["subject"].map(ids)).to_csv(folder / "manifest.csv", index=False)
    return folder


def read_manifest(corpus):
    return pd.read_csv(corpus / "manifest.csv", dtype=str)


def digests_of(corpus, subject, home):
    """The digests of a subject's files, and of their sound."""
    files = read_manifest(corpus).query("subject == @subject")
    digests = set(add_digests(files.assign(path=[str(corpus / name) for name in files["file"]]))["file_sha256"])
    sounds = list_sounds(home / "features")
    return digests | {sounds[digest] for digest in digests}


def withdraw(corpus, subject):
    """Delete a subject's audio and its rows, and return the files' names."""
    table = read_manifest(corpus)
    names = list(table["file"][table["subject"] == subject])
    for name in names:
        (corpus / name).unlink()
    table[table["subject"] != subject].to_csv(corpus / "manifest.csv", index=False)
    return names


@contextmanager
def working_in(folder, source=None):
    """Use a folder's own CRY_HOME and tracking store. It may start as a copy of another."""
    if source:
        shutil.copytree(source, folder)
    folder.mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CRY_HOME", str(folder / "home"))
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder.as_posix()}/mlflow.db")
        patch.chdir(folder)
        yield folder


def stored_rows(home):
    """Every row of the feature store, by its set and its key."""
    return {
        (folder.name, recording.file_sha256): values.tobytes()
        for folder in (home / "features").glob("*/")
        for _, part, rows in read_parts(folder)
        for recording, values in zip(part.recordings, rows, strict=True)
    }


def traces_pattern(digests, names=(), subject=rb"baby1(?!0|-twin)"):
    texts = [re.escape(text).encode() for text in [*(digest[:12] for digest in digests), *names]]
    return re.compile(b"|".join([subject, *texts]))


def find_bytes(folder, pattern):
    """The files whose name or content matches. Parquet is searched as it is, and also unpacked."""
    found = []
    for path in folder.rglob("*"):
        if path.is_file() and "code" not in path.parts:  # a model carries this program's source
            content = path.relative_to(folder).as_posix().encode() + b" " + path.read_bytes()
            if path.suffix == ".parquet" and not path.name.startswith("part-"):
                content += pd.read_parquet(path).to_csv().encode()
            if match := pattern.search(content):
                found.append((path.relative_to(folder).as_posix(), match[0]))
    return found
