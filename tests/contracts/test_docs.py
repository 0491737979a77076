"""The manual's links, commands and example."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from cry_experiments.data.named.synthetic import generate, write_wav
from cry_experiments.models import load_model, model_names
from cry_experiments.selection import selector_names
from feature_store.audio import find_audio
from feature_store.extractors import extractor_names
from tests.sounds import labelled_wards, ward
from tests.support import ROOT, manifest_of

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language, section=None):
    text = (ROOT / page).read_text(encoding="utf-8")
    text = text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else [""]
        if not target.exists() or anchor not in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]:
            broken.append(f"{file}#{anchor}")
    assert broken == []


def test_every_model_setting_selector_and_feature_set_is_described():
    names = {*selector_names(), *extractor_names(), *model_names()}
    names |= {setting for model in model_names() for setting in load_model(model, {}).names()}
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert {name for name in names if f"`{name}`" not in text} == set()


@pytest.mark.slow
def test_the_commands_run_one_after_another_in_an_empty_folder(cries, tmp_path):
    others = generate(tmp_path / "others", {"hunger": (12, 6), "pain": (12, 6)}, infants=8, seed=5)
    for name, source in {"my-corpus": cries, "other-ward": others, "new-cries": None}.items():
        (tmp_path / name).mkdir()
        if source:
            manifest = tmp_path / name / "manifest.csv"
            manifest_of(source, manifest, lambda table, name=name: table.assign(subject=name + table["subject"]))
    for name in ("new-cry.flac", "another.m4a", "new-cries/a.wav"):
        shutil.copy(find_audio(others)[0], tmp_path / name)
    labelled_wards(tmp_path / "ward")
    write_wav(tmp_path / "new-recording.wav", ward(np.random.default_rng(9), 70)[0])

    sections = [
        ("README.md", None),
        ("docs/models.md", None),
        ("docs/using.md", "Predicting"),
        ("docs/using.md", "Evaluating on another corpus"),
        ("docs/features.md", "Feature selection"),
        ("docs/data.md", "Long recordings"),
        ("docs/labelling.md", None),
    ]
    lines = [line for page, section in sections for block in blocks(page, "sh", section) for line in block.splitlines()]
    commands = [shlex.split(line.replace("--trials 30", "--trials 1"), comments=True) for line in lines]
    commands = [words[1:] for words in commands if words[:1] == ["cry"] and words[1] not in ("app", "auto", "ui")]
    assert len(commands) > 15
    for words in commands:
        if words[0] in ("baselines", "select", "sweep", "train"):
            words += ["--jobs=1", "--folds=2", "--augment=none"]
    example = blocks("docs/python.md", "python")[0].replace("folds=3", "folds=3, jobs=1, augment='none'")
    script = f"""
from cry_experiments.cli.commands import make_app
app = make_app()
for words in {commands}:
    assert not app(words, standalone_mode=False), words
{example}
"""
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)


@pytest.mark.slow
def test_the_notebook_and_the_page_for_a_paper_run_on_the_real_cries(corpora, tmp_path):
    (tmp_path / "pain").symlink_to(corpora / "pain-cries")
    cells = json.loads((ROOT / "examples" / "tutorial.ipynb").read_text(encoding="utf-8"))["cells"]
    notebook = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    commands = [shlex.split(line)[1:] for line in blocks("docs/paper.md", "sh")[0].splitlines()]
    script = f"""
import functools
import cry_experiments
cry_experiments.train = functools.partial(cry_experiments.train, augment="none")
{notebook.replace("recordings = []", f"recordings = [{str(find_audio(corpora / 'pain-cries')[0])!r}]")}
assert run.metrics["cv_uar"] > 0.8 and registered.aliases == ["champion"]
import mlflow
from cry_experiments.cli.commands import make_app
app = make_app()
for words in {commands}:
    latest = mlflow.search_runs(experiment_ids=["0"], output_format="list")[0].info.run_id
    assert not app([word.replace("RUN", latest) for word in words], standalone_mode=False), words
"""
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert "leave-one-subject-out" in (tmp_path / "paper" / "methods.md").read_text(encoding="utf-8")
    assert (tmp_path / "paper-cues" / "cues.svg").exists()
