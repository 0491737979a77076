import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cry_experiments as cry
from cry_experiments.models import load_model, model_names
from cry_experiments.reports import methods, methods_clinical, methods_pipeline
from cry_experiments.reports.methods import REFERENCES


def methods_of(run, folder):
    cry.report(run.run_id, out=folder)
    return (folder / "methods.md").read_text("utf-8")


def test_every_citation_has_its_reference_and_every_reference_is_cited():
    source = "".join(
        Path(module.__file__).read_text("utf-8") for module in (methods, methods_clinical, methods_pipeline)
    )
    assert set(re.findall(r"\(([A-Z][^()\n]*, \d{4})\)", source)) == set(REFERENCES)


def test_what_the_methods_say_of_the_models_is_what_they_do():
    assert {name for name in model_names() if load_model(name, {}).frames} == set(methods_pipeline.FRAME_MODELS)
    for name, numerator in methods_pipeline.AUTO_C.items():
        assert load_model(name, {}).automatic(50, 100)["C"] == numerator / 100
    forest = load_model("random_forest", {})
    assert forest.estimator(100).min_samples_leaf == methods_pipeline.AUTO_LEAF_FOR_CLASSES
    assert forest.regressor(100).min_samples_leaf == methods_pipeline.AUTO_LEAF_FOR_NUMBERS


@pytest.mark.slow
@pytest.mark.parametrize(("features", "rate"), [("mfcc", "16,000 Hz"), ("logmel", "22,050 Hz")])
def test_the_mixing_and_the_sample_rate_are_stated(cries, tmp_path, features, rate):
    run = cry.train("linear_svc", data=cries, features=features, augment="none", folds=2, jobs=1)
    assert re.search(f"mixed to mono.* resampled to {rate}\\.", methods_of(run, tmp_path))


@pytest.mark.slow
def test_altered_copies_are_described_as_the_runs_release_made_them(cries, client, tmp_path):
    run = cry.train("linear_svc", data=cries, features="mfcc", folds=2, jobs=1)
    assert "generated noise and recorded speech" in methods_of(run, tmp_path / "today")
    client.delete_tag(run.run_id, "cry.augmentation_version")
    assert "with generated sounds" in methods_of(run, tmp_path / "earlier")


@pytest.mark.slow
def test_the_baseline_of_each_part_and_the_sites_are_stated(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"subject": range(80), "site": np.arange(80) % 8, "measure": rng.normal(size=80)})
    table["label"] = table["measure"] + rng.normal(size=80)
    run = cry.train("linear_svc", data=table, test_size=0.25, group="site", permutations=2, jobs=1)
    text = methods_of(run, tmp_path)
    assert run.metrics["chance_r2"] == pytest.approx(0)
    for words in ("that part's own mean", "each fold's training mean", "between values of site", "within each value"):
        assert words in text
    assert "mono" not in text
