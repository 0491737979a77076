import json
import os
import re
import stat
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import optuna
import psycopg
import pytest
import requests
from mlflow import MlflowClient
from optuna.trial import TrialState

import cry_experiments as cry
from cry_experiments.config import Config
from cry_experiments.models import load_model
from cry_experiments.tracking.client import connect
from cry_experiments.tracking.history import find_run
from cry_experiments.tuning import locks
from cry_experiments.tuning.search import Search
from cry_experiments.tuning.studies import join_study
from feature_store.audio import find_audio
from feature_store.errors import InputError
from tests.forgetting import QUICK, SUBJECT, digests_of, find_bytes, make_corpus, traces_pattern, withdraw, working_in
from tests.pages import OCTETS, parts_of
from tests.stack import Stack, compose_config, running_stack, write_env
from tests.support import CRY, ROOT, run_cry, runs_in, wait_until

TRIALS = 12


def test_passwords_are_new_private_and_never_replaced(tmp_path):
    (tmp_path / "other").mkdir()
    first = write_env(tmp_path)
    assert write_env(tmp_path) == first
    assert write_env(tmp_path / "other")["POSTGRES_PASSWORD"] != first["POSTGRES_PASSWORD"]
    assert first["POSTGRES_PASSWORD"] not in (tmp_path / "client.env").read_text()
    if os.name != "nt":
        assert {stat.S_IMODE((tmp_path / name).stat().st_mode) for name in (".env", "client.env")} == {0o600}


def test_a_clients_addresses_are_those_that_compose_will_use(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("export CRY_HOST='lab' # ours\nCRY_MLFLOW_PORT=1\n")
    monkeypatch.setenv("CRY_MLFLOW_PORT", "2")
    write_env(tmp_path)
    assert "=http://lab:2\n" in (tmp_path / "client.env").read_text()


@pytest.mark.slow
def test_the_compose_file_has_no_default_password_no_root_and_no_open_port(tmp_path):
    (tmp_path / ".env").touch()
    assert "run make stack" in compose_config(tmp_path).stderr
    passwords = [value for name, value in write_env(tmp_path).items() if "PASSWORD" in name]
    services = json.loads(compose_config(tmp_path).stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", [])} == {"127.0.0.1"}
    assert {service["user"] for service in services} == {"postgres", "10001:10001"}
    commands = json.dumps([[service["command"], service.get("healthcheck")] for service in services])
    assert not [password for password in passwords if password in commands]


@pytest.mark.slow
def test_a_corpus_named_without_a_slash_is_a_folder_not_a_volume(tmp_path):
    write_env(tmp_path)
    volumes = json.loads(compose_config(tmp_path, CRY_DATA="my-corpus").stdout)["services"]["worker"]["volumes"]
    (data,) = (volume for volume in volumes if volume["target"] == "/data")
    assert (data["type"], data["source"], data["read_only"]) == ("bind", str(ROOT / "my-corpus"), True)


@pytest.fixture(scope="module")
def stack(cries):
    sweep = f"linear_svc --data {cries} --folds 3 --trials {TRIALS} --study lab"
    with running_stack(CRY_SWEEP=sweep, CRY_APP_MODEL="models:/on-the-ward@champion") as stack:
        yield stack


def as_client(stack, *arguments, **variables):
    return run_cry(*arguments, env=os.environ | stack.client | variables, cwd=stack.folder)


@pytest.mark.slow
def test_a_lab_trains_sweeps_from_four_workers_of_which_one_dies_registers_and_predicts(stack, cries, monkeypatch):
    said = [as_client(stack, "train", "linear_svc", "--data", cries, "--folds", 3, "--jobs", 1)]
    assert said[0].returncode == 0, said[0].stderr
    workers = [stack.start("worker") for _ in range(4)]
    storage = optuna.storages.RDBStorage(stack.client["CRY_OPTUNA_STORAGE"])
    wait_until(lambda: optuna.get_all_study_names(storage), 300)
    study = optuna.load_study(study_name="lab", storage=storage)
    wait_until(lambda: len({trial.user_attrs.get("worker") for trial in study.trials} - {None}) == 4)
    workers.pop().kill()
    assert [worker.wait(300) for worker in workers] == [0] * 3, (stack.folder / "worker.log").read_text()

    assert [trial.state.is_finished() and trial.state != TrialState.FAIL for trial in study.trials] == [True] * TRIALS
    assert len({trial.params.get("C") for trial in study.trials}) == TRIALS
    for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, stack.client[name])
    runs = runs_in(MlflowClient(stack.client["MLFLOW_TRACKING_URI"]), "Default")
    children = [
        run.info.run_id for run in runs if run.data.tags.get("mlflow.parentRunId") == study.user_attrs["run_id"]
    ]
    assert sorted(children) == sorted(trial.user_attrs["run_id"] for trial in study.trials)
    assert [run.info.status for run in runs] == ["FINISHED"] * (TRIALS + 3), "a training, the study and its winner"

    clip, address = find_audio(cries / "pain")[0], stack.client["MLFLOW_TRACKING_URI"]
    said.append(as_client(stack, "register", "--name", "cry-classifier"))
    in_address = {"MLFLOW_TRACKING_URI": address.replace("//", f"//admin:{stack.client['MLFLOW_TRACKING_PASSWORD']}@")}
    said.append(as_client(stack, "compare", MLFLOW_TRACKING_PASSWORD="", **in_address))
    said.append(as_client(stack, "predict", "models:/cry-classifier@champion", clip, "--json"))
    assert [result.returncode for result in said] == [0] * 4
    assert json.loads(said[-1].stdout)[0]["label"] == "pain"
    assert requests.get(f"http://127.0.0.1:{stack.ports['8080']}/api/studies", timeout=9).json()["study_summaries"]

    files = [*stack.folder.glob("*.log"), *(path for path in (stack.folder / "artifacts").rglob("*") if path.is_file())]
    records = b"".join([*(path.read_bytes() for path in files), str([runs, said, study.user_attrs]).encode()])
    assert not [password for password in stack.passwords if password.encode() in records]


@pytest.mark.slow
def test_the_page_wants_a_login_waits_for_a_champion_and_follows_it(stack, cries):
    address, login = f"http://127.0.0.1:{stack.ports['8000']}", ("cry", stack.environment("app")["CRY_APP_PASSWORD"])
    upload = {"data": find_audio(cries / "pain")[0].read_bytes(), "headers": OCTETS, "timeout": 60}

    def about():
        return requests.get(f"{address}/about", auth=login, timeout=60).json()

    assert not stack.healthy("app")
    service = stack.start("app")
    wait_until(lambda: stack.healthy("app"))
    assert requests.get(address, timeout=9).status_code == 401
    assert requests.post(f"{address}/answer", **upload).status_code == 401
    assert (about()["model"], "no champion of on-the-ward yet" in about()["notice"]) == (None, True)

    training = ("train", "linear_svc", "--data", cries, "--folds=2", "--jobs=1", "--experiment=page")
    for version, features in enumerate(("mfcc", "egemaps"), 1):
        run = json.loads(as_client(stack, *training, "--features", features, "--json").stdout)["run_id"]
        assert as_client(stack, "register", run, "--name=on-the-ward", "--force").returncode == 0
        assert about()["model"]["title"].startswith(f"on-the-ward, version {version}")
    assert parts_of(requests.post(f"{address}/answer", auth=login, **upload))["facts"]["statement"]["answer"] == "pain"
    service.terminate()
    assert service.wait(30) == 0
    assert login[1] not in (stack.folder / "app.log").read_text()


@pytest.mark.slow
def test_after_a_restart_of_postgres_only_a_dead_workers_trial_is_handed_out_again(stack, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_SECONDS_UNTIL_ABANDONED", 2)
    search = Search.of(load_model("linear_svc", {}), Config())

    def ask(study):
        with study.turn():
            return study.ask(3)

    with ExitStack() as workers:
        first, second, third = (
            workers.enter_context(join_study(stack.client["CRY_OPTUNA_STORAGE"], tmp_path, "asking", search, 0))
            for _ in range(3)
        )
        first.begin({})
        held = ask(first)
        stack.restart_postgres(seconds_away=1)
        assert [held.number, ask(second).number, ask(third).number] == [0, 1, 2]
        third.leave()
        assert wait_until(lambda: ask(second)).number == 2
        assert (ask(second), first.owns(held)) == (None, True)


@pytest.mark.slow
def test_two_workers_run_every_trial_once_across_a_restart_of_postgres(stack, cries, monkeypatch):
    """The tracking server keeps its runs and its logins in the same PostgreSQL."""
    command = [*CRY, "sweep", "linear_svc", "--data", cries, "--folds=2", "--jobs=1", f"--trials={TRIALS}"]
    options = {"env": os.environ | stack.client, "cwd": stack.folder, "stderr": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([*command, "--study=restart", "--experiment=restart"], **options) for _ in range(2)]
    storage = optuna.storages.RDBStorage(stack.client["CRY_OPTUNA_STORAGE"], {"pool_pre_ping": True})
    wait_until(lambda: "restart" in optuna.get_all_study_names(storage))
    study = optuna.load_study(study_name="restart", storage=storage)

    def owners():
        return {trial.number: trial.user_attrs["worker"] for trial in study.trials if "worker" in trial.user_attrs}

    wait_until(lambda: len(set(owners().values())) == 2)
    before = owners()
    stack.restart_postgres(seconds_away=4)
    said = [worker.communicate(timeout=300)[1] for worker in workers]
    assert [worker.returncode for worker in workers] == [0, 0], said
    assert (len(before) < TRIALS, before.items() <= owners().items()) == (True, True)
    assert [trial.state for trial in study.trials] == [TrialState.COMPLETE] * TRIALS
    assert len({trial.params.get("C") for trial in study.trials}) == TRIALS

    for name in ("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"):
        monkeypatch.setenv(name, stack.client[name])
    client = MlflowClient(stack.client["MLFLOW_TRACKING_URI"])
    assert [run.info.status for run in runs_in(client, "restart")] == ["FINISHED"] * (TRIALS + 2), said
    scorings = [client.get_metric_history(trial.user_attrs["run_id"], "folds_scored") for trial in study.trials]
    assert list(map(len, scorings)) == [1] * TRIALS


@pytest.mark.slow
def test_the_dumps_restore_into_a_new_stack_under_the_services_own_roles(stack):
    old = stack.environment("postgres")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as exits:
        Path(folder).chmod(0o711)
        new = Stack(Path(folder), exits, {})
        new.start_postgres()
        for name, role, table in [
            ("mlflow", "mlflow", "experiments"),
            ("mlflow_auth", "mlflow", "users"),
            ("optuna", "optuna", "version_info"),
        ]:
            dump = subprocess.check_output(["pg_dump", "--format=custom", name], env=as_superuser(old))
            target = new.environment("postgres")
            subprocess.run(["pg_restore", f"--dbname={name}"], input=dump, env=as_superuser(target), check=True)
            login = {"host": "127.0.0.1", "port": target["PGPORT"], "password": target[f"{role.upper()}_DB_PASSWORD"]}
            with psycopg.connect(dbname=name, user=role, **login) as database:
                assert database.execute(f"SELECT * FROM {table}").fetchone()


def as_superuser(environment):
    return environment | {"PGHOST": "127.0.0.1", "PGUSER": "postgres", "PGPASSWORD": environment["POSTGRES_PASSWORD"]}


@pytest.mark.slow
def test_no_login_gets_no_answer_and_a_message(stack):
    address = stack.client["MLFLOW_TRACKING_URI"]
    for path in (
        "",
        "api/2.0/mlflow/experiments/search?max_results=1",
        "api/2.0/mlflow-artifacts/artifacts/health/check.txt",
    ):
        assert requests.get(f"{address}/{path}", timeout=9).status_code == 401
    refused = as_client(stack, "compare", MLFLOW_TRACKING_PASSWORD="not-the-one")
    assert (refused.returncode, "wants a login" in refused.stderr, "not-the-one" in refused.stderr) == (2, True, False)
    with pytest.raises(psycopg.OperationalError, match="permission denied"):
        psycopg.connect(stack.client["CRY_OPTUNA_STORAGE"].replace("+psycopg", ""), dbname="mlflow")


@pytest.mark.slow
def test_a_subject_is_forgotten_on_the_server_but_for_what_the_receipt_leaves_to_its_keeper(stack, tmp_path):
    corpus = make_corpus(tmp_path / "ward")
    with working_in(tmp_path / "lab") as folder, pytest.MonkeyPatch.context() as patch:
        for name, value in stack.client.items():
            patch.setenv(name, value)
        sweep = cry.sweep("linear_svc", data=corpus, trials=1, study="forgetting", experiment="forgetting", **QUICK)
        cry.register(sweep.best_run_id, name="forgetting", force=True)
        client = connect()
        client.log_param(sweep.best_run_id, "worst", SUBJECT)
        client.set_tag(sweep.run_id, "note", f"Ask about {SUBJECT}.")
        client.delete_run(sweep.run_id)
        digests = digests_of(corpus, SUBJECT, folder / "home")
        pattern = traces_pattern(digests, withdraw(corpus, SUBJECT))

        colleague = {"username": "colleague", "password": "a long enough password"}
        admin = ("admin", stack.client["MLFLOW_TRACKING_PASSWORD"])
        signup = f"{stack.client['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/users/create"
        requests.post(signup, json=colleague, auth=admin, timeout=30).raise_for_status()
        with pytest.MonkeyPatch.context() as login:
            for name, value in colleague.items():
                login.setenv(f"MLFLOW_TRACKING_{name.upper()}", value)
            with pytest.raises(InputError, match="may not delete"):
                cry.forget(SUBJECT, data=corpus, yes=True)

        receipt = cry.forget(SUBJECT, data=corpus, yes=True)
        assert (client.get_registered_model("forgetting").aliases, find_run(sweep.run_id).status) == ({}, "DELETED")
        assert "forgetting" not in optuna.get_all_study_names(stack.client["CRY_OPTUNA_STORAGE"])
    assert find_bytes(folder, pattern) + find_bytes(stack.folder / "artifacts", pattern) == []

    keeper = as_superuser(stack.environment("postgres"))
    (statement,) = re.findall(r"UPDATE .*;", "\n".join(receipt.out_of_reach))
    subprocess.run(["psql", "-qc", statement, "mlflow"], env=keeper, check=True)
    for name in ("mlflow", "optuna"):
        assert not pattern.search(subprocess.check_output(["pg_dump", name], env=keeper))
