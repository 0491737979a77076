"""The published study: its presets, its pairs of classes and its report."""

import pandas as pd
import pytest

import cry_experiments as cry
from cry_experiments.config import PRESETS, resolve_config
from cry_experiments.models import load_model
from cry_experiments.tuning.search import Search
from tests.support import artifact, load_corpus, predictions_of, runs_in


@pytest.mark.parametrize(
    ("model", "preset", "points"),
    [("mlp", "deleanu-4layer", 10), ("mlp", "deleanu-3layer", 3), ("linear_svc", "deleanu", 8)],
)
def test_the_published_grids(model, preset, points):
    config = resolve_config(model, preset=preset)
    assert len(Search.of(load_model(model, config.settings), config).grid) == points


def test_the_tabnet_preset_has_the_librarys_defaults():
    from pytorch_tabnet.tab_model import TabNetClassifier

    ours = load_model("tabnet", resolve_config("tabnet", preset="deleanu").settings).model_dump()
    theirs = TabNetClassifier(verbose=0).get_params()
    shared = set(ours) & set(theirs)
    assert len(shared) == 9
    assert {name: ours[name] for name in shared} == {name: theirs[name] for name in shared}
    assert (ours["learning_rate"], ours["gradient_clip"]) == (theirs["optimizer_params"]["lr"], theirs["clip_value"])


def test_pairwise_scores_every_pair_and_growing_sets_in_the_order_given(cries, client):
    result = cry.pairwise("majority", data=cries, classes="tiredness,hunger,pain", folds=2, jobs=1)
    table = pd.DataFrame(result.subsets).set_index("classes")
    assert list(table.index) == ["tiredness, hunger", "tiredness, pain", "hunger, pain", "tiredness, hunger, pain"]
    assert table.loc["tiredness, hunger", ["uar", "accuracy"]].tolist() == [0.5, 48 / 66]
    assert set(predictions_of(client, result.run_id).query("classes == 'hunger, pain'")["predicted"]) <= {
        "hunger",
        "pain",
    }


@pytest.mark.slow
def test_reproduce_writes_every_table_into_one_report(cries, client, experiment, tmp_path, capsys):
    corpus = load_corpus(cries)
    table = corpus.clips[["clip", "label", "subject"]].join(pd.DataFrame(corpus.features[:, ::200]).add_prefix("f"))
    table.assign(split=(table["subject"] > "infant13").map({True: "test", False: "train"})).to_csv(tmp_path / "t.csv")
    short = {"epochs": 2, "learning_rate": 1e-3, "max_iter": 20, "C": 1}
    cry.show_progress()
    result = cry.reproduce(data=tmp_path / "t.csv", folds=1, jobs=1, experiment=experiment, settings=short)
    cry.show_progress(False)

    assert "This will take about" in capsys.readouterr().err
    presets = {f"{path.parent.name}, {path.stem}" for path in PRESETS.glob("*/deleanu*")}
    assert {recipe["recipe"] for recipe in result.recipes} >= {*presets, "majority, default", "mlp, default"}
    report = artifact(client, result.run_id, "report.html").read_text(encoding="utf-8")
    headings = [
        "Grid: mlp, deleanu-4layer",
        "Grid: linear_svc",
        "Scored on the test part",
        "Growing sets",
        "Training further",
    ]
    assert [text for text in [*headings, "Not as published"] if text not in report] == []
    assert {run.info.status for run in runs_in(client, experiment)} == {"FINISHED"}


@pytest.mark.corpora
def test_the_published_mlp_is_at_chance_on_emodb(corpora):
    result = cry.train("mlp", preset="deleanu-4layer", data=corpora / "emodb", folds=1)
    assert result.verdict == "chance"
