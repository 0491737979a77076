"""The page of `cry app` in a real browser, at a laptop's and a phone's width."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import cry_experiments as cry
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.web.server import MAX_UPLOAD_BYTES
from feature_store.audio import SAMPLE_RATE, decode, find_audio
from tests.end_to_end.test_browser import CHROMIUM
from tests.pages import running_app
from tests.support import manifest_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (CHROMIUM or os.environ.get("CI")), reason="needs Chromium")]
SCREENS = pytest.mark.parametrize("screen", [(1280, 800), (390, 844)], ids=["laptop", "phone"])
UNSEEN = ("AMJ", "ASE")
MARKUP = "<img src=x>"


@contextmanager
def opened(address, screen, *arguments):
    """Afterwards, the page must have asked no other host, logged no error, and be no wider than the screen."""
    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*offline, *arguments])
        page, asked, faults = browser.new_page(viewport={"width": screen[0], "height": screen[1]}), [], []
        page.on("request", lambda request: asked.append(request.url.removeprefix("blob:")))
        page.on("console", lambda message: faults.append(message.text))  # a request that the policy blocks is here
        page.on("pageerror", lambda error: faults.append(error))
        expect.set_options(timeout=60_000)
        assert "default-src 'none'" in page.goto(address).headers["content-security-policy"]
        expect(page.get_by_role("banner").get_by_text("no medical device")).to_be_in_viewport()
        expect(page.get_by_text("Model card").filter(visible=True).first).to_be_in_viewport()
        yield page
        assert ([url for url in asked if not url.startswith(f"{address}/")], faults) == ([], [])
        assert page.evaluate("document.documentElement.scrollWidth") <= screen[0]


def choose(page, *files):
    """Gives the headline of the first one's answer."""
    rows = page.locator("#rows tr")
    before = rows.count()
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose files").click()
    chooser.value.set_files(files)
    expect(rows).to_have_count(before + len(files))
    return page.locator(".result h2").inner_text()


def assert_plays(sound, start):
    sound.get_by_role("button", name="Play").click()
    expect(sound.locator(".now")).to_have_text(f"{(start + 1) // 60}:{(start + 1) % 60:02}")
    sound.get_by_role("button", name="Pause").click()


@pytest.fixture(scope="module")
def ward(corpora, tmp_path_factory):
    """Yields the address of an exported model of the pain cries, and a folder with recordings of unseen infants."""
    folder, pain = tmp_path_factory.mktemp("ward"), corpora / "pain-cries"
    manifest = manifest_of(pain, folder / "pain.csv", lambda table: table[~table["subject"].isin(UNSEEN)])
    trained = cry.train("linear_svc", data=manifest, augment="none", experiment="ward")
    model = cry.export(trained.model_uri, folder / "model").folder
    night = 0.0005 * np.random.default_rng(0).normal(size=600 * SAMPLE_RATE)
    for start, names in {40: "AMJ_B0[1-4]*", 250: "ASE_D0[1-4]*", 480: "ASE_B0[1-4]*"}.items():
        bout = np.concatenate(list(map(decode, sorted((pain / "audio").glob(names)))))
        night[start * SAMPLE_RATE :][: len(bout)] += bout
    write_wav(folder / "night.wav", night)
    for label, mark in {"pain": "D", "discomfort": "B"}.items():  # a clear one, as any cry may rightly get "unsure"
        answers = cry.predict(model, *(pain.glob(f"audio/{infant}_{mark}*") for infant in UNSEEN)).table
        write_wav(folder / f"{label}.wav", decode(Path(answers["file"][answers[f"p_{label}"].idxmax()])))

    empty = tmp_path_factory.mktemp("empty")
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    environment |= {"CRY_HOME": str(empty / "home"), "TMPDIR": str(empty)}
    with running_app(model, program=[sys.executable, model / "cry"], cwd=empty, env=environment) as address:
        yield address, folder
    assert list(empty.iterdir()) == []


@pytest.mark.corpora
@SCREENS
def test_each_kind_of_file_gets_its_kind_of_answer_from_an_exported_folder(ward, corpora, screen):
    (address, folder), audio = ward, corpora / "pain-cries" / "audio"
    microphone = [f"--use-fake-{part}-for-media-stream" for part in ("ui", "device")]
    with opened(address, screen, *microphone, f"--use-file-for-fake-audio-capture={folder / 'pain.wav'}") as page:
        expect(page.locator("#warnings")).to_be_hidden()
        assert choose(page, folder / "pain.wav") == "This sounds like pain"
        expect(page.get_by_text("On infants that it had never heard, such an answer was right")).to_be_in_viewport()
        expect(page.locator(".picture .cry").first).to_be_in_viewport()
        assert_plays(page.locator(".sound"), 0)
        assert choose(page, folder / "discomfort.wav") == "This sounds like discomfort"
        assert choose(page, corpora / "esc10" / "audio" / "1-100032-A.ogg") == "No cry found"
        assert choose(page, folder / "pain.csv") == "This file can't be used"

        page.get_by_role("button", name="Record", exact=True).click()
        page.get_by_role("button", name="Stop 0:07").click()
        expect(page.locator(".result .file")).to_contain_text("Recording at")
        expect(page.locator(".result")).to_contain_text("pain")
        expect(page.locator(".legend")).to_contain_text("found")

        assert choose(page, folder / "night.wav") == "3 episodes of crying"
        episode = page.locator(".part").nth(1)
        expect(episode).to_contain_text("pain")
        minutes, seconds = map(int, episode.locator(".now").inner_text().split(":"))
        start = 60 * minutes + seconds
        assert 249 <= start <= 253
        assert_plays(episode, start)

        choose(page, audio / "AUP_B01.flac")
        expect(page.get_by_text("learnt from this very recording")).to_be_visible()


@pytest.fixture(scope="module")
def guessing(cueless_cries, tmp_path_factory):
    """Yields the address of a run that has learnt nothing, and whose names look like markup."""

    def renamed(table):
        return table.assign(label=table["label"].replace("pain", MARKUP), subject=table["subject"] + MARKUP)

    manifest = manifest_of(cueless_cries, tmp_path_factory.mktemp("guessing") / "m.csv", renamed)
    run = cry.train("linear_svc", data=manifest, features="mfcc", folds=2, jobs=1, experiment="guessing")
    with running_app(run.run_id) as address:
        yield address


@SCREENS
def test_a_runs_errors_are_filtered_and_played_under_its_warning(guessing, screen):
    with opened(guessing, screen) as page:
        warning = page.locator("#warnings")
        expect(warning).to_contain_text("not shown to be better than a guess")
        assert warning.bounding_box()["y"] == 0
        page.get_by_label("Labelled").select_option(MARKUP)
        titles = page.locator(".error h3").all_inner_texts()
        assert {title.partition(",")[0] for title in titles} == {f"Labelled {MARKUP}"}
        shares = [title.split()[-1] for title in titles]
        assert shares == sorted(shares, reverse=True)
        page.get_by_label("Labelled").select_option("")
        (subject,) = page.get_by_label("Subject").select_option(index=1)
        assert {line.partition("subject ")[2] for line in page.locator(".error .file").all_inner_texts()} == {subject}
        page.locator(".error").first.get_by_role("button", name="Play").click()
        expect(page.locator(".error .head").first).to_be_visible()
        expect(page.locator("img")).to_have_count(1)


def test_several_files_give_a_table_and_an_oversized_one_is_not_sent(guessing, cries, tmp_path):
    clips, huge = find_audio(cries)[:2], tmp_path / "=huge.wav"
    with huge.open("wb") as file:
        file.truncate(MAX_UPLOAD_BYTES + 1)
    with opened(guessing, (1280, 800)) as page:
        page.get_by_role("button", name="Your own recording").click()
        assert choose(page, huge, *clips) == "This file is too large"
        drop = """name => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File(["text"], name));
            document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }"""
        page.evaluate(drop, MARKUP)
        expect(page.locator(".result .file")).to_have_text(MARKUP)
        page.get_by_role("button", name=clips[0].name).click()
        expect(page.locator(".result h2")).to_have_text("Unsure")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download table").click()
        table = pd.read_csv(download.value.path())
    assert list(table["file"]) == ["'=huge.wav", *(clip.name for clip in clips), MARKUP]
    assert list(table["answer"]) == ["not usable", "unsure", "unsure", "not usable"]
    assert table["warning"].str.contains("better than a guess").all()
