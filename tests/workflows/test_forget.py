import multiprocessing
import os
import random
import shutil
import sys
import time
from contextlib import suppress
from types import SimpleNamespace

import optuna
import pandas as pd
import pytest
from filelock import FileLock

import cry_experiments as cry
from cry_experiments.tracking.client import connect
from cry_experiments.tracking.history import find_run
from cry_experiments.workflows.stored_models import open_card
from feature_store.errors import InputError
from tests.forgetting import (
    QUICK,
    SUBJECT,
    digests_of,
    find_bytes,
    make_corpus,
    read_manifest,
    stored_rows,
    traces_pattern,
    withdraw,
    working_in,
)
from tests.support import artifact, predictions_of

KILLED = "0123456789abcdef"
NOTE = "Listen to baby1, baby10 and baby1-twin. Fold 1 has subject 1."


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A champion that learnt from the subject, whose audio and rows have since been deleted."""
    root = tmp_path_factory.mktemp("forgetting")
    corpus = make_corpus(root / "ward")
    with working_in(root / "lab") as folder:
        run_id = cry.train("linear_svc", data=corpus, **QUICK | {"augment": "noise", "copies": 1}).run_id
        cry.extract(data=corpus, features="mfcc", hear="recording", window=0.3, jobs=1)
        cry.register(run_id, name="ward", force=True)
        client = connect()
        client.set_tag(run_id, "mlflow.note.content", NOTE)
        client.log_param(run_id, "worst", SUBJECT)
        client.update_registered_model("ward", NOTE)
        (folder / "home" / "checkpoints" / KILLED).mkdir()
        (folder / "home" / "checkpoints" / KILLED / "fit").write_text(SUBJECT)

    whole = shutil.copytree(corpus, root / "whole")
    digests = digests_of(corpus, SUBJECT, folder / "home")
    pattern = traces_pattern(digests, withdraw(corpus, SUBJECT))
    rows = {key: row for key, row in stored_rows(folder / "home").items() if key[1][:64] not in digests}
    return SimpleNamespace(folder=folder, corpus=corpus, whole=whole, run_id=run_id, pattern=pattern, other_rows=rows)


@pytest.fixture
def here(lab, tmp_path):
    with working_in(tmp_path / "lab", lab.folder) as folder:
        connect()
        yield folder


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


def test_it_lists_first_and_then_leaves_no_byte_of_the_subject_and_all_of_the_others(lab, here):
    client = connect()
    predictions = predictions_of(client, lab.run_id)
    before = snapshot(here) | snapshot(lab.corpus)
    listed = cry.forget(SUBJECT, data=lab.corpus)
    assert (listed.erased, listed.exit_status, snapshot(here) | snapshot(lab.corpus)) == (False, 1, before)
    assert listed.found["Their registered versions, with any aliases"] == "ward version 1 @champion"
    assert len(find_bytes(here, lab.pattern)) > 10

    receipt = cry.forget("Baby_01", data=lab.corpus, yes=True)
    assert (receipt.erased, receipt.found, list(receipt.runs_to_repeat)) == (True, listed.found, [lab.run_id])
    assert find_bytes(here, lab.pattern) == []
    assert stored_rows(here / "home") == lab.other_rows
    assert snapshot(lab.corpus).items() <= before.items()
    others = predictions[predictions["subject"] != SUBJECT].reset_index(drop=True)
    pd.testing.assert_frame_equal(predictions_of(client, lab.run_id), others)

    redacted = "Listen to forgotten, baby10 and baby1-twin. Fold 1 has subject 1."
    description = find_run(lab.run_id).description
    assert (description.startswith("**A subject was forgotten."), description.endswith(redacted)) == (True, True)
    registered = client.get_registered_model("ward")
    assert (registered.description, registered.aliases, client.search_model_versions()) == (redacted, {}, [])
    assert (client.search_logged_models(["0"]), list(here.rglob("*.safetensors"))) == ([], [])

    for command in (cry.report, cry.register, cry.compare, cry.ensemble, cry.app):
        with pytest.raises(InputError, match="lost the rows of a subject who was forgotten"):
            command(lab.run_id)
    with pytest.raises(InputError, match="no model, because it learnt from a subject who was forgotten"):
        cry.predict(f"runs:/{lab.run_id}/model", lab.corpus)
    assert cry.forget(SUBJECT, data=lab.corpus, yes=True).found == {}
    assert "still stored: baby10" in cry.forget("baby100", data=lab.corpus, yes=True).out_of_reach[0]


@pytest.mark.parametrize(("subject", "note"), [("1", NOTE.replace("subject 1", "subject forgotten")), ("pain", NOTE)])
def test_an_id_that_is_a_number_or_a_word_goes_only_where_it_is_an_id(lab, here, subject, note):
    client = connect()
    client.delete_run(lab.run_id)
    predictions = predictions_of(client, lab.run_id)
    params = client.get_run(lab.run_id).data.params
    config = artifact(client, lab.run_id, "config.yaml").read_text()
    digests = digests_of(lab.corpus, subject, here / "home")

    cry.forget(subject, data=lab.corpus, yes=True)
    assert find_bytes(here, traces_pattern(digests, subject=b"subject " + subject.encode() + rb"\b")) == []
    others = predictions[predictions["subject"] != subject].reset_index(drop=True)
    pd.testing.assert_frame_equal(predictions_of(client, lab.run_id), others)
    run = find_run(lab.run_id)
    assert (run.status, run.params, run.description.endswith(note)) == ("DELETED", params, True)
    assert artifact(client, lab.run_id, "config.yaml").read_text() == config


def test_a_store_of_the_last_release_gives_the_digests_by_its_model(lab, here):
    shutil.rmtree(here / "home" / "subjects")
    artifact(connect(), lab.run_id, "manifest.csv").unlink()
    cry.forget(SUBJECT, data=lab.corpus, yes=True)
    assert (find_bytes(here, lab.pattern), stored_rows(here / "home")) == ([], lab.other_rows)


def test_it_says_so_if_the_tracking_store_has_no_runs(lab, here, tmp_path):
    with working_in(tmp_path / "elsewhere"), pytest.MonkeyPatch.context() as patch:
        patch.setenv("CRY_HOME", str(here / "home"))
        notes = cry.forget(SUBJECT, data=lab.corpus).out_of_reach
    assert any("no run or model was searched" in note for note in notes)


def test_a_typo_a_refusal_at_the_prompt_or_a_run_under_way_deletes_nothing(lab, here, monkeypatch):
    before = snapshot(here)
    with pytest.raises(InputError, match="Did you mean 'baby10'"):
        cry.forget("baby100", data=lab.corpus, yes=True)
    with FileLock(here / "home" / "checkpoints" / f"{KILLED}.lock"), pytest.raises(InputError, match="Stop it first"):
        cry.forget(SUBJECT, data=lab.corpus, yes=True)

    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr("builtins.input", lambda: "")
    assert (cry.forget(SUBJECT, data=lab.corpus).erased, snapshot(here)) == (False, before)
    monkeypatch.setattr("builtins.input", lambda: "y")
    assert (cry.forget(SUBJECT, data=lab.corpus).erased, find_bytes(here, lab.pattern)) == (True, [])


def test_features_that_were_only_extracted_go_but_not_a_namesakes_nor_a_shared_recordings(lab, here, tmp_path):
    other = make_corpus(tmp_path / "other", seed=1)
    table = read_manifest(other)
    shared = table[table["subject"] == SUBJECT].iloc[0]
    shutil.copy(other / shared["file"], other / "both.wav")
    table.loc[len(table)] = ["both.wav", shared["label"], "baby1-twin"]
    table.to_csv(other / "manifest.csv", index=False)
    cry.extract(data=other, features="mfcc", hear="recording", jobs=1)
    table.assign(code=table["subject"], subject="mother").to_csv(other / "coded.csv", index=False)
    assert cry.forget(SUBJECT, data=other / "coded.csv", subject_column="code").found
    gone = digests_of(other, SUBJECT, here / "home") - digests_of(other, "baby1-twin", here / "home")
    rows = {key: row for key, row in stored_rows(here / "home").items() if key[1] not in gone}
    runs = snapshot(here / "mlruns")
    shutil.rmtree(other)

    receipt = cry.forget(SUBJECT, data=other, yes=True)
    assert (stored_rows(here / "home"), snapshot(here / "mlruns"), receipt.runs_to_repeat) == (rows, runs, {})
    assert find_bytes(here, traces_pattern(gone, subject=b"(?!)")) == []
    assert f"features stay: {shared['file']}" in str(receipt.out_of_reach)
    assert f"another infant: {lab.corpus}" in str(receipt.out_of_reach)


def test_what_the_user_keeps_in_cry_home_stays(lab, here):
    names = ["subjects/baby2.wav", "subjects/weights.parquet", "copies/baby2.wav", "checkpoints/mine/last.ckpt"]
    paths = [here / "home" / name for name in names]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        pd.DataFrame({"weight": [3400]}).to_parquet(path)
        os.utime(path, (0, 0))
        os.utime(path.parent, (0, 0))
    cry.forget(SUBJECT, data=lab.corpus, yes=True)
    cry.store_compact(unused_days=0)
    assert [path for path in paths if not path.exists()] == []


def test_compacting_drops_only_what_is_unused(lab, here, tmp_path):
    options = {"features": "mfcc", "hear": "recording", "jobs": 1}
    other = make_corpus(tmp_path / "other", seed=1)
    cry.extract(data=other, **options)
    cry.store_compact()  # now both corpora are in one part
    for path in (here / "home").rglob("*"):
        os.utime(path, (time.time() - 20 * 86400,) * 2)
    rows = stored_rows(here / "home")
    assert (cry.store_compact(unused_days=21).rows_removed, stored_rows(here / "home")) == (0, rows)

    used = cry.extract(data=other, **options).cached
    compaction = cry.store_compact(unused_days=10)
    assert (compaction.rows_removed, compaction.searches_removed) == (len(rows) - used, 1)
    assert (len(stored_rows(here / "home")), cry.extract(data=other, **options).extracted) == (used, 0)


@pytest.mark.slow
def test_searches_ensembles_and_models_trained_further_go_but_a_model_that_was_only_tested_stays(lab, here, tmp_path):
    client = connect()
    options = QUICK | {"data": lab.whole}  # the corpus was copied
    sweep = cry.sweep("linear_svc", trials=1, **options)
    cry.ensemble(lab.run_id, sweep.best_run_id, jobs=1)
    cry.compare()
    other = make_corpus(tmp_path / "other", seed=1, stem="other")
    read_manifest(other).assign(subject=lambda table: "x" + table["subject"].str[::-1]).to_csv(other / "manifest.csv")
    network = cry.train("mlp", settings={"epochs": 1}, **options)
    cry.train("mlp", from_model=network.model_uri, settings={"epochs": 1}, **QUICK | {"data": other})

    table = read_manifest(lab.whole).assign(file=lambda table: f"{lab.whole}/" + table["file"])
    table["partition"] = table["subject"].isin([SUBJECT, "baby2"]).map({True: "test", False: "train"})
    table.to_csv(tmp_path / "held-out.csv", index=False)
    tested = cry.train("linear_svc", **options | {"data": tmp_path / "held-out.csv"})
    cry.register(tested.run_id, name="ward", force=True)

    receipt = cry.forget(SUBJECT, data=lab.corpus, yes=True)
    assert find_bytes(here, lab.pattern) == []
    assert [model.source_run_id for model in client.search_logged_models(["0"])] == [tested.run_id]
    assert (len(receipt.runs_to_repeat), optuna.get_all_study_names(f"sqlite:///{here}/optuna.db")) == (7, [])
    assert "A subject was forgotten" in open_card("models:/ward@champion").text
    assert len(cry.predict("models:/ward@champion", next(lab.corpus.glob("pain/*")), jobs=1).table) == 1

    repeated = cry.train("linear_svc", data=lab.corpus, **QUICK)
    assert cry.register(repeated.run_id, name="ward").version == 3


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_twenty_kills_at_random_moments_lose_nothing_else_and_leave_nothing(lab, tmp_path):
    def last_change():
        with suppress(OSError):
            return [journal.stat().st_mtime_ns for journal in folder.glob("home/forgetting/*")]

    def forget_until(seconds):
        """Return how long it took from the confirmation to the end, or None if it was killed."""
        options = {"data": lab.corpus, "yes": True}
        process = multiprocessing.get_context("fork").Process(target=cry.forget, args=[SUBJECT], kwargs=options)
        journal_time = last_change()
        process.start()
        while process.is_alive() and last_change() == journal_time:
            time.sleep(0.001)
        started = time.monotonic()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
        return None if process.exitcode else time.monotonic() - started

    with working_in(tmp_path / "timed", lab.folder) as folder:
        cry.forget(SUBJECT, data=lab.corpus)  # so that each fork has all imported
        duration = 0.7 * forget_until(60)  # what is left after a kill takes less
    moments = random.Random(0)
    kills = 0
    while kills < 20:
        with working_in(tmp_path / str(moments.random()), lab.folder) as folder:
            while forget_until(moments.uniform(0, duration) if kills < 20 else 60) is None:
                kills += 1
                assert stored_rows(folder / "home").items() >= lab.other_rows.items()
            assert (find_bytes(folder, lab.pattern), stored_rows(folder / "home")) == ([], lab.other_rows)
            assert predictions_of(connect(), lab.run_id)["subject"].nunique() == 5
