"""The calls on a model's card, run as they are written."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

import cry_experiments as cry
from feature_store.audio import find_audio
from tests.support import answers, free_port, run_cry, wait_until, with_this_python
from tests.tables import feature_table


@pytest.mark.slow
@pytest.mark.parametrize("takes_audio", [True, False], ids=["audio", "table"])
def test_the_cards_calls_give_an_answer(cries, client, experiment, tmp_path, takes_audio):
    shutil.copy(find_audio(cries / "pain")[0], tmp_path / "cry.wav")
    table = feature_table(tmp_path / "table.csv")
    name = f"{experiment} of the ward"
    port = free_port()
    run = cry.train("linear_svc", data=cries if takes_audio else table, folds=2, jobs=1)
    card = client.get_model_version(name, cry.register(run.run_id, name=name).version).description
    commands, in_python, serving, posting = re.findall(r"```\w+\n(.*?)```", card.replace("5001", str(port)), re.S)

    def output_of(program):
        done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, stdout=-1, text=True, check=True)
        return done.stdout

    predicting, *page = commands.splitlines()
    assert [line.split()[:2] for line in page] == ([["cry", "app"]] if takes_audio else [])
    done = run_cry(*shlex.split(predicting)[1:], cwd=tmp_path)
    assert (done.returncode, "pain" in done.stdout) == (0, True)
    assert "pain" in output_of(in_python)
    with subprocess.Popen([sys.executable, "-m", *shlex.split(serving)], env=with_this_python()) as server:
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/ping"))
            assert "'label': 'pain'" in output_of(posting)
        finally:
            server.terminate()
