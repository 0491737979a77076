from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import mutual_info_score

import cry_experiments as cry
from cry_experiments.common.progress import FitContext
from cry_experiments.config import Config, resolve_config
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.models import load_model
from cry_experiments.reports.selection import compute_stability
from cry_experiments.selection import FRONT_STAGE, GENERATIONS_STAGE, Selection, select_features, selector_names
from cry_experiments.selection.filters import information_gains
from cry_experiments.selection.wrappers._mcgp_trees import ACTIVATIONS, Breeder, Fork, Inputs, Neuron, Wiring
from cry_experiments.selection.wrappers._mcgp_weights import NetworkBatch
from cry_experiments.selection.wrappers.ps_mcgp import _Evolution, adapt_probabilities
from cry_experiments.splitting.folds import make_folds
from cry_experiments.tracking.history import find_run
from cry_experiments.training.fitting import prepare_training_data
from cry_experiments.training.fold_jobs import FoldJob, fit_fold
from tests.rows import blobs
from tests.support import artifact, clip_table, runs_in

SELECTORS = selector_names()
SMALL_BUDGET = {"mcgp_population": 12, "mcgp_generations": 4, "mcgp_weight_generations": 3}


def haystack(width, needles=10, rows=300, seed=0):
    """Three classes. Each of the first columns is moved by 0.8 deviations for one of them."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 3
    features = rng.normal(size=(rows, width)).astype("f")
    features[:, :needles] += 0.8 * (labels[:, None] == np.arange(needles) % 3)
    return Rows.of(features, labels.astype(str), np.arange(rows) // 5)


def kept(name, rows, context=None, **settings):
    return select_features(rows, Selection(select=name, **settings), context or FitContext())


@pytest.mark.parametrize("scale", ["standard", "none"])
@pytest.mark.parametrize("name", SELECTORS)
def test_every_selector_keeps_informative_features_beside_constant_and_missing_ones(name, scale):
    rows = blobs(120)
    rows.features[:, 5], rows.features[:, 6] = 7, np.nan
    model = load_model("majority", {"select": name, "keep": 6, "scale": scale} | SMALL_BUDGET)
    columns = prepare_training_data(model, rows, FitContext())[0].columns
    assert len(set(columns) & {0, 1, 2, 3}) >= 2
    assert list(columns) == sorted(set(columns))


@pytest.mark.parametrize("name", ["anova", "correlation", "infogain", "cfs", "ps"])
def test_each_filter_finds_most_of_ten_among_two_thousand(name):
    columns = kept(name, haystack(2000), keep=20)
    assert (columns < 10).sum() >= 8
    assert len(columns) <= (1000 if name == "ps" else 20)


@pytest.mark.parametrize("seed", [0, 1])
def test_ps_mcgp_finds_half_of_ten_among_two_hundred_and_reports_its_search(seed):
    epochs = []
    columns = kept("ps_mcgp", haystack(200, seed=seed), FitContext(seed, observer=epochs.append), keep=30)
    assert (columns < 10).sum() >= 5
    assert len(columns) <= 30
    search, front = (
        pd.DataFrame([e.metrics for e in epochs if e.stage == stage]) for stage in (GENERATIONS_STAGE, FRONT_STAGE)
    )
    assert search["best_accuracy"].is_monotonic_increasing
    assert search.filter(regex="^p_").sum(axis=1).tolist() == pytest.approx([1] * 15)
    assert search.filter(regex="^p_").iloc[-1].nunique() > 1
    assert tuple(front.loc[0, ["accuracy", "features"]]) == (search["best_accuracy"].max(), len(columns))
    for one, other in combinations(front.itertuples(), 2):
        assert other.correlation < one.correlation or other.connections < one.connections


def test_ps_mcgp_keeps_many_weak_features_if_keep_allows_it():
    rows = haystack(1000, needles=0)
    rows.features[:, :400] += 0.2 * (rows.labels[:, None] == np.arange(400) % 3)
    many, few = (kept("ps_mcgp", rows, keep=keep, **SMALL_BUDGET) for keep in (300, 20))
    assert len(few) <= 20
    assert 60 < (many < 400).sum() <= len(many) <= 300


def test_each_network_gets_its_own_accuracy_in_whatever_order_they_come():
    rows = haystack(12, needles=3)
    rows.features[:, :3] += 5 * np.eye(3, dtype="f")[rows.labels]
    evolution = _Evolution(rows, rows.groups % 3 == 0, Selection(**SMALL_BUDGET), seed=0)
    assessed = evolution.evaluate([Inputs((0, 1, 2)), Inputs((7,)), Inputs((5, 6, 8, 9))] * 6)
    assert [each.accuracy > 0.9 for each in assessed] == [True, False, False] * 6


def test_on_pure_noise_the_networks_of_ps_mcgp_are_judged_at_chance():
    epochs = []
    for seed in range(10):
        rows = haystack(6373, needles=0, rows=150, seed=seed)
        context = FitContext(seed, observer=epochs.append)
        kept("ps_mcgp", rows, context, keep=100, mcgp_generations=1, mcgp_weight_generations=2)
    accuracies = [epoch.metrics["mean_accuracy"] for epoch in epochs if epoch.stage == GENERATIONS_STAGE]
    assert np.mean(accuracies) == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize("name", SELECTORS)
def test_on_pure_noise_every_selector_stays_at_chance(name):
    rows = haystack(6373, needles=0, rows=150)
    split = make_folds(clip_table(list(zip(map(str, rows.groups), map(str, rows.labels), strict=True))), Config())
    model = load_model("linear_svc", {"select": name, "keep": 50} | SMALL_BUDGET)
    scores = ClassificationScores(
        pd.concat([fit_fold(FoldJob(model, split, fold), rows.features).predictions for fold in split.numbers])
    )
    assert scores.score.low < scores.chance == pytest.approx(scores.score.value, abs=0.11)


def test_the_filters_rank_as_libraries_do():
    rows = haystack(40, rows=91)
    anova = SelectKBest(k=12).fit(rows.features.astype(float), rows.labels).get_support(indices=True)
    np.testing.assert_array_equal(kept("anova", rows, keep=12), anova)
    table = pd.DataFrame(rows.features)
    pearson = sum(table.corrwith(pd.Series(rows.labels == label)).abs() * n for label, n in enumerate(rows.counts()))
    assert list(kept("correlation", rows, keep=12)) == sorted(pearson.nlargest(12).index)
    table, labels = table[:90].assign(rare=np.arange(90) % 30 == 1, usual=np.arange(90) % 30 != 1), rows.labels[:90]
    bins = [column if column.dtype == bool else pd.qcut(column, 3, False) for _, column in table.items()]
    np.testing.assert_allclose(
        information_gains(table.to_numpy("f"), labels, 3), [mutual_info_score(labels, b) for b in bins], atol=1e-6
    )


def test_cfs_finds_the_subset_of_the_highest_merit_and_no_copy():
    rows = haystack(8, needles=4)
    rows.features[:, 7] = rows.features[:, 0] + 0.05 * rows.features[:, 6]
    table = pd.DataFrame(rows.features)
    relevance, pairs = (
        table.corrwith(table.groupby(rows.labels).transform("mean")).to_numpy(),
        table.corr().abs().to_numpy(),
    )
    subsets = [list(subset) for size in range(1, 9) for subset in combinations(range(8), size)]
    best = max(subsets, key=lambda subset: relevance[subset].sum() / np.sqrt(pairs[np.ix_(subset, subset)].sum()))
    assert list(kept("cfs", rows)) == best
    assert not {0, 7} <= set(best)


def test_ps_keeps_what_its_published_rule_does():
    rows = haystack(60)
    table = pd.DataFrame(rows.features).apply(lambda column: (column - column.min()) / np.ptp(column))
    between = table.groupby(rows.labels).transform("mean").var(ddof=0)
    fitness = (1 / (1 + table.var(ddof=0)) + 1 / (1 + between / (table.var(ddof=0) - between))) / 2
    assert list(kept("ps", rows)) == list(table.columns[fitness <= fitness.mean()])


def test_a_tree_stands_for_layers_and_a_batch_computes_each_network():
    layer = Fork(True, Inputs((3, 5)), Fork(False, Neuron(0), Neuron(5)))
    deep = Wiring.from_tree(Fork(False, Fork(True, layer, Neuron(1)), Fork(False, Inputs((7,)), Neuron(2))))
    assert (deep.features, list(map(len, deep.layers)), deep.count_connections(classes=3)) == (
        [3, 5, 7],
        [2, 1],
        4 + 2 + 6,
    )
    networks, features = NetworkBatch([Wiring.from_tree(Inputs((1,))), deep], classes=3), haystack(10, rows=6).features
    outputs = networks.outputs(networks.connected, np.insert(features.T[networks.columns], 0, 1, axis=1))[:, 0, 0]
    first = 1 + features[:, 3] + features[:, 5]
    second = ACTIVATIONS[1](1 + ACTIVATIONS[0](first) + ACTIVATIONS[5](first))
    np.testing.assert_allclose(outputs, [1 + features[:, 1], 1 + second + features[:, 7]], atol=1e-5)


def test_the_genetic_algorithm_raises_every_networks_accuracy():
    rows = haystack(12)
    breeder = Breeder(np.random.default_rng(0), np.full(12, 1 / 12), 12)
    wirings = [Wiring.from_tree(breeder.grow(3)) for _ in range(10)]
    networks = NetworkBatch([wiring for wiring in wirings if wiring.is_allowed(30)], classes=3)
    before, after = (networks.accuracies(networks.evolve(rows, n, np.random.default_rng(0)), rows) for n in (0, 20))
    assert (after > before).all()


def test_the_least_likely_combination_gives_way_to_the_best_down_to_a_floor():
    used, fitness = np.array([0, 1, 1, 2, 3]), np.array([1, 3, 2, 2.4, 0])
    assert adapt_probabilities(np.array([0.4, 0.25, 0.2, 0.15]), used, fitness) == pytest.approx(
        [0.4, 0.275, 0.2, 0.125]
    )
    assert adapt_probabilities(np.array([0.05, 0.85, 0.05, 0.05]), used, fitness) == pytest.approx(
        [0.05, 0.85, 0.05, 0.05]
    )


def test_the_published_budget_is_a_preset_of_any_model():
    model = load_model("knn", resolve_config("knn", preset="loseva").settings)
    assert (model.select, model.mcgp_population, model.mcgp_generations) == ("ps_mcgp", 150, 100)


def test_stability_is_one_for_the_same_choice_and_zero_for_a_random_one():
    assert compute_stability(np.array([1, 1, 0, 0, 0]), folds=5) == 1
    assert compute_stability(np.random.default_rng(0).binomial(5, 0.1, 5000) / 5, folds=5) == pytest.approx(0, abs=0.02)


@pytest.mark.slow
def test_a_cell_of_the_select_table_is_what_train_gives_and_counts_as_a_candidate(cries, client, experiment):
    options = {"data": cries, "folds": 2, "jobs": 1, "augment": "none", "experiment": experiment}
    table = cry.select(models="naive_bayes,knn", selectors="infogain,ps_mcgp", settings=SMALL_BUDGET, **options)
    scores = pd.DataFrame(table.scores).set_index(["model", "selector"])
    assert [(row["selector"], row["kept"]) for row in table.selectors[:2]] == [("none", 6373), ("infogain", 637)]
    assert len(runs_in(client, experiment, "tags.`cry.kind` = 'trial'")) == len(scores) == 6
    assert "voice quality" in artifact(client, table.run_id, "report.html").read_text(encoding="utf-8")

    run = cry.train("knn", select="ps_mcgp", settings=SMALL_BUDGET | {"keep": 637}, **options)
    cell = scores.loc["knn", "ps_mcgp"]
    assert (
        cell["cv_uar"]
        == run.metrics["cv_uar"]
        == pytest.approx(scores.loc[("knn", "none"), "cv_uar"] + cell["difference"])
    )
    assert len(find_run(run.run_id).runs_on_same_folds()) == 7
    assert client.get_metric_history(run.run_id, "fold1/selection_p_tournament_weak")
    front, features = (
        pd.read_csv(artifact(client, run.run_id, name)) for name in ("front.csv", "selected_features.csv")
    )
    assert front["features"][0] == len(features)
