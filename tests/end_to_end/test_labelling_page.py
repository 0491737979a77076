"""From recordings to a model and a detector, by way of two raters in a real browser and a killed server."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.metrics import cohen_kappa_score

import cry_experiments as cry
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.data.stretches import Stretches
from cry_experiments.tracking.models import load_run_detector
from feature_store.audio import SAMPLE_RATE
from feature_store.errors import InputError
from tests.end_to_end.test_browser import CHROMIUM
from tests.sounds import SOUNDS, ward
from tests.support import CRY, free_port, predictions_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="needs Chromium")]
KEYS = {"no cry": "0", "hunger": "1", "pain": "2"}
MARKUP = "<i>Zoë</i>"
SECONDS_PER_BOUT = 14


def record_homes(folder):
    """Four infants, each with four bouts that are of hunger and of pain in turn."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    for infant in range(4):
        samples = 0.002 * rng.normal(size=(4, SECONDS_PER_BOUT * SAMPLE_RATE))
        for bout, label in enumerate(["hunger", "pain"] * 2):
            samples[bout, 4 * SAMPLE_RATE : 8 * SAMPLE_RATE] += ward(rng, 4, SOUNDS[label], others=())[0]
        write_wav(folder / f"baby{infant}_day.wav", samples.ravel())
    return folder


@contextmanager
def killed_afterwards(*arguments):
    with subprocess.Popen([*CRY, "app", *map(str, arguments)], stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            assert any(line.startswith("http") for line in server.stderr)
            yield
        finally:
            server.kill()


def photograph(page, name):
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    if folder := os.environ.get("CRY_TEST_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"labelling-{name}.png"))


def test_two_raters_label_through_a_kill_and_the_folder_trains_a_model_and_a_detector(client, tmp_path, monkeypatch):
    homes = record_homes(tmp_path / "homes")
    folder = cry.segment(homes, out=tmp_path / "found", subject_pattern="^([^_]+)_", pictures=False, jobs=1).folder
    queue = Stretches.of(folder).queue[:30]
    classes = np.where(queue["start"] // SECONDS_PER_BOUT % 2, "pain", "hunger")
    first = np.where(queue["found"], classes, "no cry")
    second = first.copy()
    second[np.flatnonzero(queue["found"])[:2]] = "no cry"
    port = free_port()

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        laptop = browser.new_page(viewport={"width": 1280, "height": 800})
        phone = browser.new_page(viewport={"width": 390, "height": 844}, has_touch=True, is_mobile=True)
        faults = []

        def expect_done(page, count):
            expect(page.locator("#count")).to_contain_text(f": {count} of")

        def label(numbers):
            for number in numbers:
                laptop.keyboard.press(KEYS[first[number]])
                phone.get_by_role("button", name=second[number], exact=True).tap()
                expect_done(laptop, number + 1)
                expect_done(phone, number + 1)

        with killed_afterwards(folder, "--classes=hunger,pain", f"--port={port}"):
            for page, name in [(laptop, "Ana"), (phone, MARKUP)]:
                page.on("pageerror", lambda error: faults.append(error))
                page.goto(f"http://127.0.0.1:{port}")
                page.get_by_label("Your name").fill(name)
                page.keyboard.press("Enter")
                expect(page.get_by_role("button", name="Pause")).to_be_visible()
                expect(page.get_by_role("button", name="Undo")).to_be_in_viewport()
            expect(phone.locator("#rater")).to_have_text(MARKUP)
            laptop.keyboard.press("u")
            expect_done(laptop, 1)
            laptop.keyboard.press("z")
            expect_done(laptop, 0)
            label(range(15))

        laptop.keyboard.press("0")
        expect(laptop.get_by_role("alert")).to_contain_text("Not saved")
        expect_done(laptop, 15)
        assert len(pd.read_csv(folder / "labels.csv")) == 30

        with killed_afterwards(folder, f"--port={port}"):
            phone.reload()
            expect_done(phone, 15)
            label(range(15, 30))
            for page, name in [(laptop, "laptop"), (phone, "phone")]:
                photograph(page, name)
                page.get_by_role("button", name="Figures").click()
                expect(page.locator("#summary")).to_contain_text(f"{cohen_kappa_score(first, second):.3f} (95%")
                expect(page.locator("#disagreements .sound")).to_have_count(2)
                photograph(page, f"{name}-figures")
            phone.locator("#disagreements").get_by_role("button", name="pain", exact=True).first.tap()
            expect(phone.locator("#summary")).to_contain_text("left out of training: 1 disagreement")
            photograph(phone, "phone-settling")
        assert faults == []

    labels = (folder / "labels.csv").read_bytes()
    run = cry.train("linear_svc", data=folder, features="mfcc", augment="none", folds=2, jobs=1)
    predictions = predictions_of(client, run.run_id)
    assert predictions["clip"].nunique() == queue["found"].sum() - 1
    assert set(predictions["subject"]) == {f"baby{infant}" for infant in range(4)}

    monkeypatch.setattr("cry_experiments.workflows.fit_detector.STEPS", 2)
    with pytest.raises(InputError, match="not empty"):
        cry.segment(folder, fit=True, out=folder)
    fitted = cry.segment(folder, fit=True, out=tmp_path / "refitted", folds=2, pictures=False, jobs=1)
    assert fitted.scores.loc["shipped", "frame_f1"] > 0.9
    assert load_run_detector(fitted.run_id).digest in (fitted.folder / "segments.json").read_text()
    assert (folder / "labels.csv").read_bytes() == labels
