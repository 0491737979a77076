"""A run's short id works wherever a run, its model or its config file does."""

import uuid

import numpy as np
import pandas as pd
import pytest
import yaml

import cry_experiments as cry
from cry_experiments.tracking.history import find_run
from cry_experiments.workflows.run_ids import resolve_config_with_runs, resolve_model
from feature_store.errors import InputError


def save_table(path, first_subject):
    """Save the ages and sexes of 20 infants. Each pair of values is that of two infants."""
    ages = np.arange(20) // 2 + 30
    table = pd.DataFrame({"subject": first_subject + np.arange(20), "days": ages, "boy": ages % 2})
    table.assign(label=np.where(ages < 35, "preterm", "term")).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return save_table(tmp_path_factory.mktemp("ages") / "ages.csv", first_subject=100)


@pytest.fixture(scope="module")
def run_id(table, client):
    """A run whose name no longer has its short id."""
    run = cry.train("naive_bayes", data=table, use_columns="days,boy", folds=2, jobs=1, experiment="short ids")
    client.update_run(run.run_id, name="for the paper")
    return run.run_id


def test_it_stands_for_the_run_and_its_model(run_id, table, tmp_path):
    short = run_id[:6]
    assert cry.report(short).run_id == run_id
    assert len(cry.compare(short, run_id).runs) == 1
    assert resolve_model(short) == resolve_model(f"runs:/{short}/model") == f"runs:/{run_id}/model"
    exported = cry.export(short, tmp_path / "model").folder
    pd.testing.assert_frame_equal(cry.predict(short, table, jobs=1).table, cry.predict(exported, table, jobs=1).table)


def test_it_stands_for_the_config_file_and_is_made_whole_inside_one(run_id, tmp_path):
    short = run_id[:6]
    config = resolve_config_with_runs(config=short)
    assert (config.model, config.use_columns) == ("naive_bayes", ("days", "boy"))
    with pytest.raises(InputError, match=f"^{run_id}/config.yaml is for naive_bayes"):
        resolve_config_with_runs("mlp", config=short)

    (tmp_path / "c.yaml").write_text(yaml.safe_dump({"detector": short, "from_model": short}))
    config = resolve_config_with_runs(config=tmp_path / "c.yaml")
    assert (config.detector, config.from_model) == (run_id, f"runs:/{run_id}/model")


def test_evaluate_logs_the_whole_id_and_takes_equal_rows_of_a_few_columns_for_other_infants(run_id, client, tmp_path):
    table = save_table(tmp_path / "other.csv", first_subject=115)
    evaluation = cry.evaluate(run_id[:6], data=table, one_recording_each=True, jobs=1, experiment="short ids")
    logged = find_run(evaluation.run_id)
    assert logged.params["model_uri"] == f"runs:/{run_id}/model"
    assert set(logged.predictions["subject"]) == set(map(str, range(120, 135)))  # the first five were trained on
    with pytest.raises(InputError, match="'evaluate', and has no model"):
        resolve_model(evaluation.run_id[:6])


def test_an_ambiguous_or_unknown_id_gets_a_message_and_a_folder_of_its_name_comes_first(tmp_path, monkeypatch, client):
    experiment_id = client.create_experiment("ambiguous ids")
    ids = [f"abcd{digit}".ljust(32, "0") for digit in "12"]
    for run_id in ids:
        with monkeypatch.context() as patch:
            patch.setattr(uuid, "uuid4", lambda run_id=run_id: uuid.UUID(run_id))
            client.create_run(experiment_id)
    with pytest.raises(InputError, match=f"start with abcd: .*{ids[0]}.*Give more of the id"):
        find_run("abcd")
    assert find_run("abcd200").id == ids[1]
    with pytest.raises(InputError, match="There is no run 'abcd300'"):
        cry.export("abcd300", tmp_path / "model")

    monkeypatch.chdir(tmp_path)
    (tmp_path / "abcd").mkdir()
    assert resolve_model("abcd") == "abcd"
