import av
import numpy as np
import pytest
import soundfile

from feature_store import audio
from feature_store.audio import SAMPLE_RATE, Span, Stream, decode, find_audio
from feature_store.errors import UnusableAudioError


def tone(rate, seconds=1.0, level=0.5):
    return (level * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)).astype(np.float32)


def encode(path, codec, rate, seconds=1.0, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(tone(rate, seconds)[None], format="flt", layout="mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def assert_is_the_tone(samples, level=0.5):
    assert len(samples) / SAMPLE_RATE == pytest.approx(1, abs=0.15)
    assert np.abs(np.fft.rfft(samples)).argmax() * SAMPLE_RATE / len(samples) == pytest.approx(440, abs=2)
    assert samples[4000:12000].std() == pytest.approx(level / np.sqrt(2), rel=0.1)


@pytest.mark.parametrize(
    ("name", "subtype", "rate", "channels"),
    [
        ("a.wav", "PCM_U8", 8000, 1),
        ("a.wav", "PCM_16", 44100, 2),
        ("a.wav", "PCM_24", 96000, 6),
        ("a.wav", "FLOAT", 11025, 9),
        ("a.wav", "DOUBLE", 16000, 1),
        ("a.flac", "PCM_24", 48000, 8),
        ("a.ogg", "VORBIS", 22050, 2),
        ("a.mp3", "MPEG_LAYER_III", 44100, 2),
        ("a.caf", "PCM_16", 32000, 2),
    ],
)
def test_any_rate_depth_and_channel_count_decodes(tmp_path, name, subtype, rate, channels):
    soundfile.write(tmp_path / name, np.tile(tone(rate)[:, None], channels), rate, subtype)
    assert_is_the_tone(decode(tmp_path / name))


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.3gp", "aac"), ("a.caf", "adpcm_ima_qt")])
def test_phone_formats_decode_from_files_and_bytes(tmp_path, name, codec):
    path = encode(tmp_path / name, codec, 16000)
    assert_is_the_tone(decode(path))
    np.testing.assert_array_equal(decode(path.read_bytes()), decode(path))


def test_a_cry_on_the_right_channel_alone_is_heard(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.c_[np.zeros(16000), tone(16000)], 16000)
    assert_is_the_tone(decode(tmp_path / "a.wav"), level=0.25)


def test_full_scale_stays_below_the_value_that_wraps_round(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.sign(tone(8000)), 8000, "FLOAT")
    assert decode(tmp_path / "a.wav").max() * 32768 == 32767


def test_a_lossless_copy_has_the_same_digest(tmp_path):
    samples = (tone(22050) * 32767).astype(np.int16)
    for name, content in {"a.wav": samples, "a.flac": samples, "b.wav": samples[::-1]}.items():
        soundfile.write(tmp_path / name, content, 22050)
    first, copy, other = (Stream(tmp_path / name) for name in ("a.wav", "a.flac", "b.wav"))
    assert all(len(stream.whole()) for stream in (first, copy, other))
    assert first.digest == copy.digest != other.digest


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        (np.zeros(0), "empty"),
        (np.zeros(8000), "silent"),
        (np.full(8000, 0.3), "silent"),
        (tone(8000, 0.05), "too short"),
        (np.r_[tone(8000), np.nan], "corrupt"),
    ],
)
def test_unusable_sound_is_refused_with_its_reason(tmp_path, samples, reason):
    soundfile.write(tmp_path / "a.wav", samples, 8000, "FLOAT")
    with pytest.raises(UnusableAudioError, match=f"^{reason}"):
        decode(tmp_path / "a.wav")


@pytest.mark.parametrize(("content", "reason"), [(b"", "empty"), (b"not audio" * 99, "corrupt"), (b"RIFF", "corrupt")])
def test_other_bytes_are_refused(content, reason):
    with pytest.raises(UnusableAudioError, match=f"^{reason}"):
        decode(content)


@pytest.mark.parametrize(("name", "codec"), [("a.3gp", "aac"), ("a.flac", "flac"), ("a.wav", "pcm_s16le")])
def test_a_file_that_is_cut_off_is_corrupt(tmp_path, name, codec):
    whole = encode(tmp_path / name, codec, 16000, seconds=4, movflags="faststart").read_bytes()
    with pytest.raises(UnusableAudioError, match=r"^corrupt"):
        decode(whole[: len(whole) * 2 // 3])


def test_a_playlist_does_not_open_the_file_it_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("a.wav", tone(8000), 8000)
    with pytest.raises(UnusableAudioError, match=r"^corrupt"):
        decode(b"ffconcat version 1.0\nfile a.wav\n")


def test_a_clip_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "MAX_SECONDS", 2)
    soundfile.write(tmp_path / "a.wav", tone(8000, 3), 8000)
    with pytest.raises(UnusableAudioError, match=r"^too long"):
        decode(tmp_path / "a.wav")


def test_finding_audio_passes_over_litter(tmp_path):
    for name in ["a/é 1.WAV", "a/._é 1.WAV", "a/.DS_Store", "a/notes.txt", "__MACOSX/a/b.wav", "b/c/d.caf"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_audio(tmp_path) == [tmp_path / "a/é 1.WAV", tmp_path / "b/c/d.caf"]


def test_excerpts_of_a_stream_are_slices_of_the_whole(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).uniform(-0.5, 0.5, 44100 * 21), 44100)
    spans = [Span(0, 1), Span(0.5, 9.5), Span(2, 3), Span(17.25, 17.5), Span(20, 21.1), Span(20, 23), Span(40, 41)]
    whole, found = decode(tmp_path / "a.wav"), dict(Stream(tmp_path / "a.wav").excerpts(reversed(spans)))
    for span in spans[:5]:
        np.testing.assert_array_equal(found[span], whole[int(span.start * SAMPLE_RATE) : round(span.end * SAMPLE_RATE)])
    assert [len(found[span]) for span in spans[5:]] == [0, 0]
