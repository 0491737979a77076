"""The page of `cry app` in a real browser, at a laptop's and a phone's width."""

import os
import re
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
MEANING = f"A vaccination, NIPS >= 4 {MARKUP} **twice**"
JARGON = re.compile(r"compare13|egemaps|mfcc|above_chance|UAR|dBFS|Invalid data|fingerprint")
QUIET_SECONDS = 2
# Keeps the microphone's tracks, and lets a test hold uploads back or fail them, as a slow or a stopped server would.
INSTRUMENTS = """
    Object.assign(window, { tracks: [], uploadsAllowed: Infinity, isDown: false });
    const devices = navigator.mediaDevices ?? {}; // a blank page has none
    const getUserMedia = devices.getUserMedia?.bind(devices);
    devices.getUserMedia = async (wanted) => {
        const stream = await getUserMedia(wanted);
        tracks.push(...stream.getTracks());
        return stream;
    };
    const send = window.fetch;
    window.fetch = async (url, options) => {
        if (isDown) throw new TypeError("Failed to fetch");
        if (url.pathname === "/answer") {
            while (!uploadsAllowed) await new Promise((resolve) => setTimeout(resolve, 20));
            uploadsAllowed--;
        }
        return send(url, options);
    };
"""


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
        page.add_init_script(INSTRUMENTS)
        expect.set_options(timeout=60_000)
        assert "default-src 'none'" in page.goto(address).headers["content-security-policy"]
        expect(page.get_by_role("banner").get_by_text("no medical device")).to_be_in_viewport()
        expect(page.get_by_text("About this model").filter(visible=True).first).to_be_in_viewport()
        yield page
        assert ([url for url in asked if not url.startswith(f"{address}/")], faults) == ([], [])
        assert page.evaluate("document.documentElement.scrollWidth") <= screen[0]


def add_files(page, *files):
    rows = page.locator("#rows tr")
    before = rows.count()
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose files").click()
    chooser.value.set_files(files)
    expect(rows).to_have_count(before + len(files))


def choose(page, *files):
    """Gives the headline of the first one's answer."""
    add_files(page, *files)
    expect(page.locator(".waiting")).to_have_count(0)
    return page.locator(".result h2").inner_text()


def download(page, button, folder):
    with page.expect_download() as started:
        page.get_by_role("button", name=button).click()
    started.value.save_as(folder / started.value.suggested_filename)
    return folder / started.value.suggested_filename


def fake_microphone(cry_file, path):
    """Gives the browser's arguments for a microphone that hears this cry between quiet, and the time to stop it at."""
    sound = decode(cry_file)
    samples = 0.0005 * np.random.default_rng(0).normal(size=len(sound) + 30 * SAMPLE_RATE)
    samples[QUIET_SECONDS * SAMPLE_RATE :][: len(sound)] += sound
    write_wav(path, samples)
    arguments = [f"--use-fake-{part}-for-media-stream" for part in ("ui", "device")]
    seconds = 2 * QUIET_SECONDS + len(sound) // SAMPLE_RATE
    return [*arguments, f"--use-file-for-fake-audio-capture={path}"], f"Stop 0:{seconds:02}"


def record(page, stop):
    page.get_by_role("button", name="Record", exact=True).click()
    page.get_by_role("button", name=stop).click()
    expect(page.locator(".result .file")).to_contain_text("Recording ")


def assert_has_quiet_around_its_cries(page):
    expect(page.locator(".result .legend").first).to_contain_text("found")
    picture = page.locator(".result .picture").first
    whole, marks = picture.bounding_box(), picture.locator(".cry")
    first, last = marks.first.bounding_box(), marks.last.bounding_box()
    assert first["x"] > whole["x"] + 0.1 * whole["width"]
    assert last["x"] + last["width"] < whole["x"] + 0.95 * whole["width"]


def assert_asks_before_a_reload(page):
    """The reload is then declined."""
    page.once("dialog", lambda dialog: dialog.dismiss())
    with page.expect_event("dialog") as asked:
        page.evaluate("setTimeout(() => location.reload())")
    assert asked.value.type == "beforeunload"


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
    model = cry.export(trained.model_uri, folder / "model", meanings={"pain": MEANING}).folder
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
def test_each_kind_of_file_gets_its_kind_of_answer_from_an_exported_folder(ward, corpora, screen, tmp_path):
    (address, folder), audio = ward, corpora / "pain-cries" / "audio"
    microphone, stop = fake_microphone(folder / "pain.wav", tmp_path / "microphone.wav")
    with opened(address, screen, *microphone) as page:
        expect(page.locator("#warnings")).to_be_hidden()
        assert choose(page, folder / "pain.wav") == "This sounds like pain"
        expect(page.get_by_text("On infants that it had never heard, such an answer was right")).to_be_in_viewport()
        expect(page.locator(".meaning")).to_have_text(f"In the study, pain meant: {MEANING}")
        expect(page.locator(".picture .cry").first).to_be_in_viewport()
        assert_plays(page.locator(".sound"), 0)
        assert choose(page, folder / "discomfort.wav") == "This sounds like discomfort"
        assert choose(page, corpora / "esc10" / "audio" / "1-100032-A.ogg") == "No cry found"
        assert choose(page, folder / "pain.csv") == "This file can't be used"

        if screen[0] < 900:  # once, as it takes as long as the cry
            record(page, stop)
            expect(page.locator(".result h2")).to_have_text("This sounds like pain")
            assert_has_quiet_around_its_cries(page)

        assert choose(page, folder / "night.wav") == "3 episodes of crying"
        episode = page.locator(".part").nth(1)
        expect(episode).to_contain_text("pain")
        minutes, seconds = map(int, episode.locator(".now").inner_text().split(":"))
        start = 60 * minutes + seconds
        assert 249 <= start <= 253
        assert_plays(episode, start)

        choose(page, audio / "AUP_B01.flac")
        expect(page.get_by_text("learnt from this very recording")).to_be_in_viewport()
        choose(page, *sorted(audio.glob("AMJ_B0[1-6]*")))
        table = pd.read_csv(download(page, "Download table", tmp_path)).query("row == 'recording'")
        shares = pd.Series(page.locator("#rows td:last-child").all_inner_texts(), table.index)
        is_vouched_for = table["answer"].isin(["pain", "discomfort"]) & (table["file"] != "AUP_B01.flac")
        assert "unsure" in set(table["answer"])
        assert list(shares != "") == list(table["how_often_right"].notna()) == list(is_vouched_for)
        assert not JARGON.search(page.locator("body").inner_text())


@pytest.fixture(scope="module")
def guessing_run(cueless_cries, tmp_path_factory):
    """A run that has learnt nothing, and whose names look like markup."""

    def renamed(table):
        return table.assign(label=table["label"].replace("pain", MARKUP), subject=table["subject"] + MARKUP)

    manifest = manifest_of(cueless_cries, tmp_path_factory.mktemp("guessing") / "m.csv", renamed)
    return cry.train("linear_svc", data=manifest, features="mfcc", folds=2, jobs=1, experiment="guessing")


@pytest.fixture(scope="module")
def guessing(guessing_run):
    with running_app(guessing_run.run_id) as address:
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
        table = pd.read_csv(download(page, "Download table", tmp_path))
    assert list(table["file"]) == ["'=huge.wav", *(clip.name for clip in clips), MARKUP]
    assert list(table["answer"]) == ["not usable", "unsure", "unsure", "not usable"]
    assert table["warning"][1:3].str.contains("better than a guess").all()


def test_a_recording_outlives_a_stopped_server_a_reload_and_the_other_tab(guessing, cries, tmp_path):
    microphone, stop = fake_microphone(find_audio(cries / "pain")[0], tmp_path / "microphone.wav")
    with opened(guessing, (390, 844), *microphone) as page:
        page.get_by_role("button", name="Your own recording").click()
        page.evaluate("isDown = true")
        record(page, stop)
        expect(page.locator(".result h2")).to_have_text("This recording got no answer")
        assert_asks_before_a_reload(page)
        page.evaluate("isDown = false")
        page.get_by_role("button", name="Send again").click()
        assert_has_quiet_around_its_cries(page)

        answer = pd.read_csv(download(page, "Download answer", tmp_path))
        assert_asks_before_a_reload(page)  # the sound itself is not yet saved
        saved = download(page, "Save recording", tmp_path)
        assert re.fullmatch(r"Recording [\d-]+ at [\d.]+\.(webm|ogg)", saved.name)
        dialogs = []
        page.on("dialog", lambda dialog: dialogs.append(dialog.type))
        page.reload()
        page.get_by_role("button", name="Your own recording").click()
        assert (dialogs, page.locator(".result").count()) == ([], 0)
        choose(page, saved)
        pd.testing.assert_frame_equal(pd.read_csv(download(page, "Download answer", tmp_path)), answer)

        page.get_by_role("button", name="Record", exact=True).click()
        expect(page.locator("#record")).to_contain_text("Stop")
        page.get_by_role("button", name="The run's errors").click()
        expect(page.get_by_text("The recording has stopped")).to_be_in_viewport()
        expect(page.locator("#rows tr")).to_have_count(2)
        assert page.evaluate("tracks.map((track) => track.readyState)") == ["ended"]


def test_a_file_added_during_a_batch_is_shown_and_a_partial_download_says_so(guessing, cries, cueless_cries, tmp_path):
    batch, late = find_audio(cries)[:12], tmp_path / "late.wav"
    write_wav(late, 0.5 * decode(find_audio(cueless_cries)[0]))  # a training clip, but not to the byte
    with opened(guessing, (390, 844)) as page:
        page.get_by_role("button", name="Your own recording").click()
        page.evaluate("uploadsAllowed = 0")
        add_files(page, *batch)
        add_files(page, late)
        page.locator("#rows tr").last.scroll_into_view_if_needed()
        page.evaluate("uploadsAllowed = 2")
        expect(page.locator(".result h2")).to_have_text("Unsure")
        expect(page.locator(".result .file")).to_have_text(late.name)
        expect(page.locator(".result h2")).to_be_in_viewport()
        expect(page.locator("#rows tr").last).to_contain_text("Trained on this recording")

        partial = download(page, "Download 2 of 13 answers", tmp_path)
        assert_asks_before_a_reload(page)
    table = pd.read_csv(partial)
    assert partial.name == "answers, 2 of 13.csv"
    assert list(table["answer"]) == ["unsure", *["not answered yet"] * 11, "unsure"]
    assert list(table["note"].str.contains("learnt from this very recording", na=False)) == [False] * 12 + [True]


def test_a_followed_page_gives_crying_time_and_meanings_and_says_when_it_changes(guessing_run, cries, tmp_path):
    run = cry.train("linear_svc", data=cries, features="mfcc", augment="none", folds=2, jobs=1, experiment="followed")
    cry.register(run.run_id, name="followed", meanings={"pain": MEANING})
    uri, night = "models:/followed@champion", tmp_path / "night.wav"
    samples = 0.0005 * np.random.default_rng(0).normal(size=70 * SAMPLE_RATE)
    bout = np.concatenate([decode(path) for path in find_audio(cries / "pain")[:3]])
    for start in (5, 45):
        samples[start * SAMPLE_RATE :][: len(bout)] += bout
    write_wav(night, samples)

    with running_app(uri, "--follow") as address, opened(address, (1280, 800)) as page:
        expect(page.locator("#meanings dd")).to_have_text(MEANING)
        assert choose(page, night) == "2 episodes of crying"
        (predicted,) = cry.predict(uri, night, jobs=1).as_json()
        expect(page.locator(".crying")).to_contain_text(f"for {predicted['crying_seconds']:.0f} s of 1 min 10 s")
        table = pd.read_csv(download(page, "Download answer", tmp_path))
        assert list(table["row"]) == ["recording", "episode", "episode"]
        for column in ("recorded_seconds", "crying_seconds", "cry_unit_seconds"):
            assert table[column][0] == pytest.approx(predicted[column])
        assert not JARGON.search(page.locator("body").inner_text())
        page.get_by_text("The model card, for researchers").click()
        expect(page.get_by_text("above_chance")).to_be_visible()

        cry.register(guessing_run.run_id, name="followed", force=True)
        expect(page.get_by_text("The model has changed. New answers come from followed, version 2")).to_be_in_viewport()
        expect(page.locator("#warnings")).to_contain_text("not shown to be better than a guess")
        expect(page.locator("#meanings dd")).to_have_count(0)
        expect(page.locator(".result")).to_contain_text("from an earlier model: followed, version 1")
        page.get_by_role("button", name="Send again").click()
        expect(page.locator(".part").first).to_contain_text("Unsure")
        assert "version 2" in pd.read_csv(download(page, "Download answer", tmp_path))["model"][0]
