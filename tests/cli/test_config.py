import pytest

from cry_experiments.config import resolve_config
from cry_experiments.models import load_model
from feature_store.errors import InputError


def from_text(tmp_path, text, **options):
    (tmp_path / "c.yaml").write_text(text, encoding="utf-8")
    return resolve_config(config=tmp_path / "c.yaml", **options)


def test_options_override_the_file_setting_by_setting(tmp_path):
    text = "model: mlp\nFolds: 3\nseed: 4\nclasses: [010, no]\nsettings: {epochs: 5, learning_rate: 1e-2}"
    config = from_text(tmp_path, text, seed=0, settings={"epochs": "7", "hidden": "8,4"})
    model = load_model(config.model, config.settings)
    assert (config.folds, config.seed, config.classes) == (3, 0, ("010", "no"))
    assert (model.epochs, model.learning_rate, model.hidden) == (7, 0.01, (8, 4))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("fold: 3", "c.yaml: Unknown setting 'fold'. Did you mean 'folds'"),
        ("folds: many", "folds = 'many'"),
        ("- folds", "key: value"),
        ("folds: [", "not valid YAML"),
        ("subject_pattern: baby", "parentheses"),
        ("format_version: 9\nnew_key: 1", "format version 9"),
        ("model: mlp", "is for mlp, not tabnet"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, text, model="tabnet")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"learning_rate": "nan"}, "finite"),
        ({"select": "anva"}, "Did you mean 'anova'"),
        ({"patience": 3}, "validation_share"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(settings, message):
    with pytest.raises(InputError, match=message):
        load_model("tabnet", settings)


def test_an_option_beats_the_file_however_each_is_spelt(tmp_path):
    config = from_text(tmp_path, "model: mlp\nsettings: {Learning-Rate: 0.5}", settings={"learning_rate": 0.25})
    assert load_model(config.model, config.settings).learning_rate == 0.25


def test_a_file_may_say_where_a_run_goes_and_the_runs_own_file_does_not(tmp_path):
    config = from_text(tmp_path, "experiment: ward\njobs: 3")
    assert (config.experiment, config.jobs, "ward" in config.to_yaml()) == ("ward", 3, False)
