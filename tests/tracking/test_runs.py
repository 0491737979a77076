import pytest

from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.runs import new_run


@pytest.mark.parametrize("name", ["mlp cries", "random_subspace tuned pain-cries", "HistGradientBoostingClassifier a"])
def test_a_name_shows_the_short_id_early_and_the_run_is_found_by_it(experiment, name):
    run = new_run(name, "train", experiment)
    assert run.id[:4] in run.name[:20]
    assert run.name.replace(f"{run.id[:4]} ", "") == name
    assert find_run(run.id[:6]).id == run.id


def test_a_description_keeps_its_links_and_turns_no_name_into_one(experiment):
    run = new_run("compare a", "compare", experiment)
    run.describe("On [a](b).", ["note " * 50] * 100, {"![c](d)": run.page()})
    description = find_run(run.id).description
    assert description.startswith(f"[!\\[c\\](d)]({run.page()})  \nOn \\[a\\](b).")
    assert (len(description), description[-1]) == (8000, "…")
