"""The MLflow UI in a real browser."""

import os
import shutil
import subprocess
import sys
from urllib.parse import quote

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import CRY, answers, free_port, wait_until

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="Chromium is not installed")

WORK = """
import sys, cry_experiments as cry
cry.baselines(data=sys.argv[1], folds=2, jobs=1, settings={"epochs": 15})
cry.register()
"""


@pytest.fixture(scope="module")
def page(cries, tmp_path_factory):
    """The UI starts first, in an empty folder, and the runs come afterwards."""
    default_store = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    options, port = {"cwd": tmp_path_factory.mktemp("ui"), "env": default_store}, free_port()
    with subprocess.Popen([*CRY, "ui", "--port", str(port)], **options) as server, sync_playwright() as playwright:
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))
            subprocess.run([sys.executable, "-c", WORK, cries], check=True, **options)
            offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=offline)
            expect.set_options(timeout=20_000)
            yield browser.new_page(base_url=f"http://127.0.0.1:{port}", viewport={"width": 1500, "height": 950})
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def runs(page):
    query = {"experiment_ids": ["0"], "filter": "tags.`cry.kind` = 'train'"}
    found = page.request.post("/api/2.0/mlflow/runs/search", data=query).json()["runs"]
    return {run["info"]["run_name"]: run["info"]["run_id"] for run in found}


@pytest.mark.slow
def test_runs_are_listed_under_names_that_tell_them_apart(page, runs):
    assert {name.split()[0] for name in runs} == {"tabnet", "mlp", "linear_svc"}
    page.goto("/#/experiments/0/runs?workflowType=machine_learning")
    for name in runs:
        expect(page.get_by_role("link", name=name)).to_be_visible()


@pytest.mark.slow
def test_three_runs_are_compared_side_by_side(page, runs):
    page.goto(f"/#/compare-runs?runs={as_list(runs.values())}&experiments={as_list('0')}")
    expect(page.get_by_text("Comparing 3 Runs")).to_be_visible()
    expect(page.get_by_role("row", name="class_weight balanced balanced balanced")).to_be_visible()
    expect(page.get_by_role("row", name="batch_accuracy")).to_be_visible()


@pytest.mark.slow
def test_loss_curves_are_drawn(page, runs):
    page.goto(
        f"/#/metric?runs={as_list(runs.values())}&metric=%22train_loss%22&experiments={as_list('0')}&plot_metric_keys={as_list(['train_loss'])}"
    )
    for name in runs:
        expect(page.get_by_text(f"{name} (train_loss)")).to_be_visible()
    curves = "lines => lines.filter(line => line.getAttribute('d').split('L').length > 5).length"
    wait_until(lambda: page.locator("path.js-line").evaluate_all(curves) >= 2, 20)  # a LinearSVC's loss is one point


@pytest.mark.slow
def test_the_confusion_matrix_and_the_report_are_shown(page, runs):
    page.goto(f"/#/experiments/0/runs/{runs[max(runs)]}/artifacts")
    page.get_by_text("confusion_matrix.png").click()
    expect(page.get_by_role("img", name="confusion_matrix.png")).to_be_visible()
    page.get_by_text("report.html").click()
    report = page.frame_locator("iframe")
    expect(report.get_by_role("heading", name="tabnet on cries")).to_be_visible()
    assert report.get_by_alt_text("Confusion matrices").evaluate("image => image.naturalWidth") > 500


@pytest.mark.slow
def test_the_registered_version_is_shown_with_its_card(page):
    page.goto("/#/models/cry-demo/versions/1")
    expect(page.get_by_text("champion")).to_be_visible()
    expect(page.get_by_role("heading", name="Licence")).to_be_visible()


def as_list(values):
    return quote("[" + ",".join(f'"{value}"' for value in values) + "]")
