"""A folder that a command writes is whole or absent, and what was there before is never lost."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cry_experiments as cry
from cry_experiments.common.folders import atomic_folder
from cry_experiments.web.exported_folder import find_surrounding_folder
from cry_experiments.workflows import report, store
from feature_store.errors import InputError
from tests.support import ROOT

EXPORTED = ROOT / "tests" / "released" / "0.3.0" / "exported"
CONTENT = ["README.txt", "cry", "data", "model_card.json", "model_card.md", "requirements.txt"]
STALLING_WRITER = """
import sys, pathlib
from cry_experiments.common.folders import atomic_folder
with atomic_folder(pathlib.Path(sys.argv[1])) as unfinished:
    (unfinished / "half").touch()
    print("writing", flush=True)
    input()
"""


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(params=["new", "empty"])
def folder(request, tmp_path):
    if request.param == "empty":
        (tmp_path / "model").mkdir()
    return tmp_path / "model"


def test_a_second_export_is_refused_and_a_killed_one_leaves_nothing_in_the_way(folder):
    command = [sys.executable, "-c", STALLING_WRITER, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline().strip() == b"writing"
        with pytest.raises(InputError, match="Another command is writing"):
            cry.export(EXPORTED, folder)
        assert len(list(folder.parent.rglob("half"))) == 1
        writer.kill()
    assert list(folder.glob("[!.]*")) == []

    cry.export(EXPORTED, folder)
    with pytest.raises(InputError, match="is not empty"):
        cry.export(EXPORTED, folder)
    assert (names_in(folder.parent), names_in(folder)) == (["model"], CONTENT)


def test_a_file_that_the_user_saves_meanwhile_stays(folder):
    def write():
        with atomic_folder(folder) as unfinished:
            (unfinished / "notes.txt").write_text("ours")
            folder.mkdir(exist_ok=True)
            (folder / "notes.txt").write_text("mine")

    with pytest.raises(InputError, match="is not empty"):
        write()
    assert (names_in(folder.parent), names_in(folder)) == (["model"], ["notes.txt"])
    assert (folder / "notes.txt").read_text() == "mine"


def test_the_current_folder_can_be_filled_and_is_then_the_one_to_open(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert find_surrounding_folder() is None
    cry.export(EXPORTED, ".")
    assert (names_in(Path()), find_surrounding_folder()) == (CONTENT, tmp_path)


def test_half_a_folder_is_refused(tmp_path):
    half = shutil.copytree(EXPORTED, tmp_path / "half", ignore=shutil.ignore_patterns("model_card.*"))
    with pytest.raises(InputError, match="is incomplete"):
        cry.predict(half, tmp_path)


def test_a_full_disk_leaves_the_earlier_report_whole(tmp_path, monkeypatch):
    def fail(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    report._write_files({"methods.md": b"first", "roc.svg": b"first"}, tmp_path, force=False)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(InputError, match="No space left"):
        report._write_files({"methods.md": b"second"}, tmp_path, force=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_table_that_another_command_has_written_meanwhile_stays(tmp_path, monkeypatch):
    def format_slowly(table):
        (tmp_path / "out.csv").write_text("theirs")
        return "ours"

    (tmp_path / "in.csv").write_text("label,f0\npain,1.5\nhunger,2.5\n")
    monkeypatch.setattr(store, "format_csv", format_slowly)
    with pytest.raises(InputError, match="exists"):
        cry.store_export(tmp_path / "out.csv", data=tmp_path / "in.csv", jobs=1)
    assert ((tmp_path / "out.csv").read_text(), names_in(tmp_path)) == ("theirs", ["in.csv", "out.csv"])
