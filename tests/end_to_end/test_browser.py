"""The MLflow UI and the reports in a real browser. CRY_TEST_SCREENSHOTS names a folder for a picture of each page."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from cry_experiments.data.named.synthetic import generate
from tests.conftest import SHAPE
from tests.support import CRY, answers, free_port, manifest_of, wait_until
from tests.tables import feature_table

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="Chromium is not installed"),
]

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
GREEN, ORANGE = "rgb(58, 154, 91)", "rgb(217, 115, 26)"
WORK = """
import json, pathlib, sys, cry_experiments as cry
named = {"experiment": "ward study", "jobs": 1}
quick = named | {"data": sys.argv[1], "folds": 3}
runs = {
    "clean audit": cry.audit(data="table.csv", **named).run_id,
    "failing audit": cry.audit(data="sites.csv", **named).run_id,
    "confounded": cry.train("linear_svc", **quick | {"data": "sites.csv"}).run_id,
    "sweep": cry.sweep("linear_svc", trials=8, config="sweep.json", select="anova", **quick).run_id,
}
runs["tested"] = cry.train("linear_svc", **quick | {"data": "table.csv", "test_size": 0.3}).run_id
baselines = cry.baselines(settings={"epochs": 15}, **quick)
runs |= {"baselines": baselines.run_id, "best": baselines.runs[0]["run_id"]}
runs |= {run["model"]: run["run_id"] for run in baselines.runs}
cry.train("majority", **quick)
runs["compare"] = cry.compare(experiment="ward study").run_id
cry.register(runs["best"])
pathlib.Path("runs.json").write_text(json.dumps(runs))
"""


def work_in(folder, cries, **options):
    # Other recordings, or the confounded run would compete with the others, and cast doubt on them.
    others = generate(folder / "others", SHAPE, infants=20, seed=2)
    manifest_of(others, folder / "sites.csv", lambda table: table.assign(site="site of " + table["label"]))
    feature_table(folder / "table.csv")
    (folder / "sweep.json").write_text(json.dumps({"search_space": {"keep": [1, 500]}}))
    subprocess.run([sys.executable, "-c", WORK, cries], check=True, cwd=folder, **options)


@contextmanager
def opened_ui(folder, **options):
    log, port = folder / "ui.log", free_port()
    with (
        log.open("w") as stream,
        subprocess.Popen([*CRY, "ui", "--port", str(port)], stderr=stream, cwd=folder, **options) as server,
    ):
        try:
            address = wait_until(lambda: re.search(r"http://\S+", log.read_text()), step=0.02)[0]
            assert answers(address), "the address is printed once it answers"
            yield SimpleNamespace(address=address, log=log, root=f"http://127.0.0.1:{port}")
        finally:
            server.terminate()
    assert not answers(address), "the server ends with its command"


@pytest.fixture(scope="module")
def ui(cries, tmp_path_factory):
    """The UI starts first, in an empty folder, and the runs come afterwards."""
    default_store = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    folder = tmp_path_factory.mktemp("ui")
    with opened_ui(folder, env=default_store) as opened:
        work_in(folder, cries, env=default_store)
        yield SimpleNamespace(**vars(opened), runs=json.loads((folder / "runs.json").read_text()))


@pytest.fixture(scope="module")
def tab(ui):
    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=offline)
        expect.set_options(timeout=20_000)
        tab = browser.new_context(base_url=ui.root, viewport=LAPTOP).new_page()
        tab.goto(ui.address)
        tab.wait_for_url("**/runs?*")
        yield tab


@pytest.fixture
def page(tab, request):
    tab.set_viewport_size(LAPTOP)
    yield tab
    if folder := os.environ.get("CRY_TEST_SCREENSHOTS"):
        tab.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)


def all_runs(page):
    found = page.request.post("/api/2.0/mlflow/runs/search", data={"experiment_ids": ["1"]}).json()["runs"]
    return {run["info"]["run_id"]: run["info"]["run_name"] for run in found}


def open_run(page, run_id, tab=""):
    page.goto(f"/#/experiments/1/runs/{run_id}{tab}")


def file_of(page, run_id, name):
    return page.request.get("/get-artifact", params={"run_uuid": run_id, "path": name}).text()


def follow(page, text):
    """Clicks a link in a run's description, and moves what it opens in a new tab to this one."""
    with page.expect_popup() as opened:
        page.get_by_role("link", name=text).click()
    opened.value.wait_for_url("**/runs/**", wait_until="commit")
    address = opened.value.url
    opened.value.close()
    page.goto(address)


def printed_nothing_more(ui):
    return ui.log.read_text().endswith("Ctrl-C stops it.\n")


def in_training_mode(page):
    expect(page.get_by_role("link", name="Runs", exact=True).first).to_be_visible()
    expect(page.get_by_role("link", name="Judges")).to_have_count(0)


def shows_the_scores(page, ui):
    for column in ("cry.score", "cry.verdict"):
        expect(page.get_by_role("columnheader").get_by_text(column, exact=True)).to_be_in_viewport(ratio=1)
    names = all_runs(page)
    scores = {"mlp": "cv_uar", "tested": "test_uar", "sweep": "corrected_uar", "clean audit": "quick model's uar"}
    for run, name in scores.items():
        row = page.get_by_role("row").filter(has_text=names[ui.runs[run]]).get_attribute("row-index")
        score = re.compile(rf"^\d\.\d{{3}} \(\d\.\d\d to \d\.\d\d\) {name}$")
        expect(page.locator(f"[row-index='{row}']").get_by_text(score)).to_be_in_viewport(ratio=0.9)


def test_the_printed_address_shows_the_named_experiments_scores_and_verdicts(page, ui):
    page.goto(ui.address)
    expect(page.get_by_text("ward study").first).to_be_visible()
    shows_the_scores(page, ui)
    for verdict in ("above_chance", "confounded"):
        expect(page.get_by_role("gridcell", name=verdict).first).to_be_in_viewport()


def test_the_scores_stay_after_back_a_reload_and_the_link_to_the_runs(page, ui):
    page.goto(ui.address)
    for come_back in (page.go_back, page.get_by_role("link", name="Runs", exact=True).first.click):
        page.get_by_role("link", name=all_runs(page)[ui.runs["mlp"]], exact=True).click()
        expect(page.get_by_role("link", name="Report", exact=True)).to_be_in_viewport()
        come_back()
        shows_the_scores(page, ui)
    page.reload()
    shows_the_scores(page, ui)


def test_a_runs_first_link_opens_its_report(page, ui):
    open_run(page, ui.runs["clean audit"])
    follow(page, "Report")
    expect(page.frame_locator("iframe").locator(".result")).to_contain_text("can support a claim")


def test_names_differ_in_their_first_20_characters_and_pruned_trials_say_so(page, ui):
    names = all_runs(page)
    assert len({name[:20] for name in names.values()}) == len(names) > 16
    pruned, name = next((run_id, name) for run_id, name in names.items() if "pruned" in name[:20])
    open_run(page, pruned)
    expect(page.get_by_role("heading", name=name)).to_be_visible()
    expect(page.get_by_text("Pruned after 2 of 3 folds")).to_be_in_viewport()


def test_opening_a_run_keeps_the_pages_for_training(page, ui):
    page.goto(ui.address)
    page.get_by_role("link", name=all_runs(page)[ui.runs["confounded"]]).click()
    expect(page.get_by_text("from the column site").first).to_be_in_viewport()
    expect(page.get_by_text("Verdict: confounded. On 102 clips")).to_be_in_viewport()
    in_training_mode(page)


def test_a_comparison_says_what_the_terminal_does_and_links_to_the_best_run(page, ui):
    open_run(page, ui.runs["compare"])
    for text in ("where chance is 0.333", "Verdict: above_chance"):
        expect(page.get_by_text(text)).to_be_in_viewport()
    expect(page.get_by_text("so its score is optimistic: corrected, it is 0.")).to_be_attached()
    expect(page.get_by_text("may be luck.")).to_be_attached()
    follow(page, "Report")
    report = page.frame_locator("iframe")
    expect(report.get_by_role("row", name=re.compile(r"^5\. majority .* chance$"))).to_be_visible()
    assert report.locator("table").evaluate_all("tables => tables.every(one => one.scrollWidth <= one.clientWidth)")
    open_run(page, ui.runs["baselines"])
    follow(page, f"The best: {all_runs(page)[ui.runs['best']]}")
    expect(page.get_by_role("heading", name=all_runs(page)[ui.runs["best"]])).to_be_visible()


def test_the_baselines_stand_in_columns_in_one_report(page, ui):
    open_run(page, ui.runs["baselines"])
    follow(page, "Report")
    report, names = page.frame_locator("iframe"), all_runs(page)
    for model in ("tabnet", "mlp", "linear_svc"):  # over the scores, differences, class weights and settings
        expect(report.get_by_role("columnheader", name=names[ui.runs[model]])).to_have_count(4)
    for row in (r"^tiredness( \d\.\d{3}){3}$", r"^C .*auto", r"^1\. .* \(-0\.\d{3} to "):
        expect(report.get_by_role("row", name=re.compile(row))).to_have_count(1)
    expect(report.get_by_role("row", name=re.compile("^seed "))).to_have_count(0)
    for title in ("Loss curves", "Confusion matrices"):
        tops = [image.bounding_box()["y"] for image in report.get_by_alt_text(title).all()]
        assert tops == [tops[0]] * 3


def test_mlflows_own_page_draws_the_loss_curves(page, ui):
    runs = [ui.runs[model] for model in ("tabnet", "mlp", "linear_svc")]
    query = f"runs={as_list(runs)}&experiments={as_list('1')}&plot_metric_keys={as_list(['train_loss'])}"
    page.goto(f"/#/metric?metric=%22train_loss%22&{query}")
    curves = "lines => lines.filter(line => line.getAttribute('d').split('L').length > 5).length"
    wait_until(lambda: page.locator("path.js-line").evaluate_all(curves) >= 3, 20)


def test_previews_name_the_clips_and_print_no_error(page, ui):
    open_run(page, ui.runs["tabnet"], "/artifacts")
    page.get_by_text("confusion_matrix.png").click()
    expect(page.get_by_role("img", name="confusion_matrix.png")).to_be_visible()
    page.get_by_text("report.html").click()
    report = page.frame_locator("iframe")
    expect(report.get_by_role("heading", name="tabnet on cries")).to_be_visible()
    assert report.get_by_alt_text("Confusion matrices").evaluate("image => image.naturalWidth") > 500
    page.get_by_text("predictions.csv").click()
    expect(page.get_by_text(re.compile(r"hunger/\w+\.wav")).first).to_be_visible()
    assert printed_nothing_more(ui)


def test_a_sweep_says_which_trial_won_and_loses_none(page, ui):
    trials = pd.read_csv(io.StringIO(file_of(page, ui.runs["sweep"], "trials.csv")))
    assert trials["C"][0] == pytest.approx(1.25 / trials["keep"][0])
    open_run(page, ui.runs["sweep"])
    expect(page.get_by_role("link", name=f"The winner: trial {trials['trial'][trials['won']].item()},")).to_be_visible()
    for text in (r"is the best of 8 trials: .*keep=\d", r"What mattered: keep of \d+ or less scored"):
        expect(page.get_by_text(re.compile(text))).to_be_in_viewport()
    open_run(page, ui.runs["sweep"], "/artifacts/parallel_coordinates.png")
    expect(page.get_by_role("img", name="parallel_coordinates.png")).to_be_visible()


def test_the_champions_card_says_how_to_call_it(page, ui):
    page.goto("/#/models/cry-demo/versions/1")
    for text in ("champion", "cry predict models:/cry-demo/1 cry.wav", "cry.predict(", "/invocations", "Licence"):
        expect(page.get_by_text(text).first).to_be_visible()
    expect(page.get_by_text("Inputs (1)")).to_be_visible()
    assert printed_nothing_more(ui)


def test_logged_models_name_their_runs_and_datasets_and_the_champions_is_registered(page, ui):
    page.goto("/#/experiments/1/models")
    names = [all_runs(page)[ui.runs[run]] for run in ("best", "tabnet", "mlp", "linear_svc")]
    for name in names:
        expect(page.get_by_role("link", name=name)).to_be_in_viewport()
    open_run(page, ui.runs["best"])
    page.goto("/" + page.get_by_role("link", name="model", exact=True).first.get_attribute("href"))
    expect(page.get_by_role("heading", name="model", exact=True)).to_be_visible()
    expect(page.get_by_role("link", name="cry-demo").first).to_be_visible()
    expect(page.get_by_role("button", name=re.compile(r"cries \(")).first).to_be_visible()
    expect(page.get_by_text("Not registered")).to_have_count(0)


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
@pytest.mark.parametrize(
    ("run", "colour", "finding", "detail"),
    [
        ("clean audit", GREEN, "can support a claim about unseen infants.", "each of its 20 known subjects"),
        ("failing audit", ORANGE, "can't support a claim", "linear_svc on compare13 features"),
        ("confounded", ORANGE, "from the column site", "The most confident errors"),
        ("baselines", GREEN, "where chance is 0.333", "Settings that differ"),
    ],
    ids=["clean", "failing", "confounded", "baselines"],
)
def test_a_report_opens_with_its_finding_and_fits_the_screen(page, ui, screen, run, colour, finding, detail):
    page.goto("about:blank")
    page.set_viewport_size(screen)
    page.set_content(file_of(page, ui.runs[run], "report.html"))
    expect(page.locator(".result")).to_contain_text(finding)
    expect(page.locator(".result")).to_have_css("border-left-color", colour)
    expect(page.get_by_text(detail)).to_be_visible()
    expect(page.get_by_text("Not checked")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= screen["width"]


def as_list(values):
    return quote(json.dumps(list(values)))
