import contextlib
import io

import av
import numpy as np
import pytest
import soundfile

from cry_experiments.data.readers import read_corpus
from feature_store import audio
from feature_store.audio import SAMPLE_RATE, Span, Stream, declared_seconds, decode, find_audio
from feature_store.errors import InputError, UnusableAudioError


def tone(rate, seconds=1.0, level=0.5):
    return (level * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)).astype(np.float32)


def encode(path, codec, rate, seconds=1.0, *, kind=None, layout="mono", video_seconds=0, **options):
    with av.open(path, "w", kind, options=options) as container:
        video = container.add_stream("mpeg4", rate=10, width=32, height=32) if video_seconds else None
        sound = container.add_stream(codec, rate=rate, layout=layout, bit_rate=64000) if codec else None
        packets = []
        if video:
            pictures = [av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1")) for _ in range(10 * video_seconds)]
            packets += [packet for picture in [*pictures, None] for packet in video.encode(picture)]
        if sound:
            channels = np.tile(tone(rate, seconds), (sound.layout.nb_channels, 1))
            frame = av.AudioFrame.from_ndarray(channels, format="fltp", layout=layout)
            frame.sample_rate, frame.pts = rate, 0
            packets += [*sound.encode(frame), *sound.encode(None)]
        container.mux(packets)
    return path


def mp3(rate=44100, layout="mono", tagged=False):
    bare = {} if tagged else {"id3v2_version": "0", "write_xing": "0"}
    return encode(io.BytesIO(), "libmp3lame", rate, kind="mp3", layout=layout, **bare).getvalue()


def id3_tag(content):
    return b"ID3\3\0\0" + bytes(len(content) >> 7 * place & 127 for place in (3, 2, 1, 0)) + content


def saved(samples, kind="WAV", subtype="PCM_16", rate=SAMPLE_RATE):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=kind)
    return file.getvalue()


def with_stale_header(samples, declared, kind, subtype="PCM_16"):
    """The header is the one that was written after the first `declared` samples."""
    whole = saved(samples, kind, subtype)
    header_size = len(whole) - len(saved(samples, "RAW", subtype))
    return saved(samples[:declared], kind, subtype)[:header_size] + whole[header_size:]


def make_files(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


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
    assert all(len(stream.read_all()) for stream in (first, copy, other))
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


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.3gp", "aac"),
        ("a.flac", "flac"),
        ("a.wav", "pcm_s16le"),
        ("a.mka", "flac"),
        ("a.wma", "wmav2"),
        ("a.avi", "aac"),
    ],
)
def test_a_file_that_is_cut_off_is_corrupt(tmp_path, name, codec):
    whole = encode(tmp_path / name, codec, 16000, seconds=4, movflags="faststart").read_bytes()
    with pytest.raises(UnusableAudioError, match=r"^corrupt"):
        decode(whole[: len(whole) * 2 // 3])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.ffconcat", "ffconcat version 1.0\nfile a.mp3\n"),
        ("list.wav", "ffconcat version 1.0\nfile a.mp3\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.mp3\n#EXT-X-ENDLIST\n"),
        ("list.mp3", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.mp3\n#EXT-X-ENDLIST\n"),
        ("list.wma", '<asx version="3.0"><entry><ref href="a.mp3"/></entry></asx>'),
    ],
)
def test_a_playlist_does_not_open_the_file_it_names(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    make_files(tmp_path, {"a.mp3": mp3(), name: text.encode()})
    for source in (tmp_path / name, text.encode()):
        with pytest.raises(UnusableAudioError, match=r"^corrupt"):
            decode(source)


def test_a_movie_does_not_open_the_file_that_holds_its_samples(tmp_path):
    (tmp_path / "films").mkdir()
    movie = bytearray(encode(tmp_path / "films/a.mov", "pcm_s16le", 16000).read_bytes())
    path = b"films/a.mov\0"
    alias = bytes(130) + b"\0\1\0\1" + bytes(16) + b"\0\2" + len(path).to_bytes(2) + path + b"\xff\xff\0\0"
    entry = movie.index(b"dref") + 12
    movie[entry : entry + 12] = (12 + len(alias)).to_bytes(4) + b"alis" + bytes(4) + alias
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        size = slice(movie.rindex(box) - 4, movie.rindex(box))
        movie[size] = (int.from_bytes(movie[size]) + len(alias)).to_bytes(4)
    (reference := tmp_path / "films/b.mov").write_bytes(movie[movie.rindex(b"moov") - 4 :])
    with av.open(reference, options={"enable_drefs": "1"}) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) == 16000
    with pytest.raises(UnusableAudioError):
        decode(reference)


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


RECORDINGS = {
    "a.webm": {"codec": "libopus"},
    "browser.webm": {"codec": "libopus", "live": "1"},
    "safari.mp4": {"codec": "aac", "movflags": "frag_keyframe+empty_moov"},
    "webm.wav": {"codec": "libopus", "kind": "webm"},
    "blob": {"codec": "libopus", "kind": "webm"},
    "voice.dat": {"codec": "aac", "kind": "mp4"},
    "a.MOV": {"codec": "aac", "video_seconds": 1},
    "a.Mp4": {"codec": "aac", "video_seconds": 3},
    "a.mkv": {"codec": "flac", "video_seconds": 3},
    "a.avi": {"codec": "libmp3lame", "video_seconds": 3},
    "a.wmv": {"codec": "wmav2", "video_seconds": 3},
    "a.mts": {"codec": "ac3", "video_seconds": 1},
    "a.mpg": {"codec": "mp2"},
    "a.flv": {"codec": "aac"},
    "a.3g2": {"codec": "aac"},
    "a.aac": {"codec": "aac"},
    "a.WMA": {"codec": "wmav2"},
    "a.w64": {"codec": "pcm_s24le"},
    "a.rf64": {"codec": "pcm_s16le", "kind": "wav", "rf64": "always"},
    "a.aifc": {"codec": "pcm_s16le"},
    "a.au": {"codec": "pcm_mulaw"},
    "a.oga": {"codec": "flac"},
    "a.mp2": {"codec": "mp2"},
    "a.ac3": {"codec": "ac3"},
    "a.wv": {"codec": "wavpack"},
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_what_recorders_browsers_and_phones_save_is_found_and_read(tmp_path, name):
    path = encode(tmp_path / name, rate=48000, **RECORDINGS[name])
    assert find_audio(tmp_path) == [path]
    assert_is_the_tone(decode(path))
    np.testing.assert_array_equal(decode(path.read_bytes()), decode(path))


def test_a_recording_whose_header_has_no_length_still_has_one(tmp_path):
    assert declared_seconds(encode(tmp_path / "a.webm", "libopus", 48000, 3, live="1")) == pytest.approx(3, abs=0.1)


def test_a_video_without_sound_is_refused_with_that_reason(tmp_path):
    with pytest.raises(UnusableAudioError, match="no sound track"):
        decode(encode(tmp_path / "a.mp4", None, 0, video_seconds=1))


@pytest.mark.parametrize(
    ("parts", "seconds"),
    [
        (lambda: [mp3(), mp3(layout="stereo")], 2),
        (lambda: [mp3(), mp3(48000), mp3(16000)], 3),
        (lambda: [mp3(tagged=True), mp3(tagged=True)], 2),
        (lambda: [mp3(), b"TAG" + bytes(125), mp3()], 2),
        (lambda: [mp3(), id3_tag(np.random.default_rng(0).bytes(200_000)), mp3()], 2),
        (lambda: [mp3(), id3_tag(mp3()[:-100]), mp3()], 2),
        (lambda: [mp3(), bytes(2000)], 1),
        (lambda: [mp3(), b"\xff" * 20_000], 1),
        (lambda: [bytes(2000), mp3(), bytes(2000), mp3()], 2),
        (lambda: [encode(io.BytesIO(), "aac", rate, kind="adts").getvalue() for rate in (44100, 32000)], 2),
    ],
    ids=["layout", "rate", "tags", "old tag", "cover", "frames in a tag", "zeros", "ones", "gaps", "aac"],
)
def test_joined_or_padded_files_give_the_sound_that_is_there(parts, seconds):
    samples = decode(b"".join(parts()))
    assert len(samples) / SAMPLE_RATE == pytest.approx(seconds, rel=0.1)
    assert_is_the_tone(samples[:SAMPLE_RATE])
    assert_is_the_tone(samples[-SAMPLE_RATE:])


@pytest.mark.parametrize("after", [mp3, bytes], ids=["midway", "to the end"])
def test_an_mp3_that_lost_part_of_its_sound_is_corrupt(after):
    with pytest.raises(UnusableAudioError, match=r"^corrupt: part of it is damaged, at 1\.0"):
        decode(mp3() + b"overwritten " * 1000 + after())


@pytest.mark.parametrize("declared", [0, 2, 16000, 47000])
@pytest.mark.parametrize(
    ("kind", "subtype"), [("WAV", "PCM_16"), ("WAV", "PCM_U8"), ("WAVEX", "PCM_24"), ("RF64", "FLOAT")]
)
def test_a_wav_file_is_read_past_a_stale_header(kind, subtype, declared):
    stale = with_stale_header(tone(SAMPLE_RATE, 3), declared, kind, subtype)
    np.testing.assert_array_equal(decode(stale), decode(saved(tone(SAMPLE_RATE, 3), kind, subtype)))
    assert declared_seconds(stale) == pytest.approx(3, abs=0.3)


@pytest.mark.parametrize("kind", ["AIFF", "AU", "CAF", "W64"])
def test_a_stale_header_of_another_kind_never_shortens_the_sound_in_silence(kind):
    try:
        outcome = len(decode(with_stale_header(tone(SAMPLE_RATE, 3), 16000, kind)))
    except UnusableAudioError as error:
        outcome = str(error).partition(":")[0].partition(",")[0]
    assert outcome in (48000, "corrupt")


@pytest.mark.parametrize(
    "trailer", [bytes(9000), b"iXML" + (9000).to_bytes(4, "little") + b"x" * 9000, id3_tag(b"x" * 9000), b"stray"]
)
def test_what_follows_the_samples_of_a_wav_file_is_not_taken_for_sound(trailer):
    clean = saved(tone(SAMPLE_RATE))
    np.testing.assert_array_equal(decode(clean + trailer), decode(clean))


def test_wav_files_end_to_end_are_refused_and_not_cut_to_the_first():
    with pytest.raises(UnusableAudioError, match="several files"):
        decode(saved(tone(SAMPLE_RATE)) * 2)


@pytest.mark.parametrize("gains", [(1, -1), (1, -0.9), (-0.5, 1), (1, -1, 0.5, -0.5)])
def test_channels_that_cancel_give_the_loudest_alone(gains):
    channels = saved(np.outer(tone(SAMPLE_RATE), gains), subtype="FLOAT")
    np.testing.assert_array_equal(decode(channels), tone(SAMPLE_RATE))


def test_channels_that_do_not_cancel_give_their_mean_despite_opposite_offsets():
    channels = (np.random.default_rng(0).uniform(-0.05, 0.05, (16000, 2)) + np.array([0.3, -0.3])).astype("f")
    np.testing.assert_array_equal(decode(saved(channels, subtype="FLOAT")), channels.mean(axis=1))


def test_channels_that_begin_to_cancel_in_a_long_recording_are_still_heard(monkeypatch):
    monkeypatch.setattr(audio, "_SAMPLES_MIXED_AT_ONCE", 2 * SAMPLE_RATE)
    left = tone(SAMPLE_RATE, 8.2)
    right = np.where(np.arange(len(left)) < 3 * SAMPLE_RATE, left, -left)
    samples = decode(saved(np.c_[left, right], subtype="FLOAT"))
    np.testing.assert_array_equal(samples[4 * SAMPLE_RATE :], left[4 * SAMPLE_RATE :])


@pytest.mark.parametrize("name", ["a.webm", "a.MOV", "a.avi", "a.WMA", "a.mts", "a.aac", "a.rf64", "a.aifc", "a.wv"])
def test_a_damaged_file_gives_sound_or_a_reason(tmp_path, name):
    whole = np.fromfile(encode(tmp_path / name, rate=48000, seconds=0.3, **RECORDINGS[name]), "u1")
    random = np.random.default_rng(0)
    for _ in range(8):
        damaged = whole[: random.choice([len(whole), random.integers(1, len(whole))])].copy()
        damaged[random.integers(min(len(damaged), random.choice([100, len(whole)])), size=4)] = 255
        assert declared_seconds(damaged.tobytes()) >= 0
        with contextlib.suppress(UnusableAudioError):
            assert np.isfinite(decode(damaged.tobytes())).all()


def test_a_corpus_counts_its_other_files(tmp_path):
    used = {"a/1.wav": b"", "a/1.TextGrid": b"", "b/2.MOV": b"", "b/2.MOV.txt": b""}
    litter = dict.fromkeys(["Thumbs.db", "a/desktop.ini", "a/.DS_Store", "~$list.xlsx", "__MACOSX/a/1.pdf"], b"")
    others = {"x.pdf": b"%PDF", "a/y.PDF": b"%PDF", "a/3.txt": b"", "a/all.m3u": b"1.wav"}
    lookalikes = {"b/2.heic": b"\0\0\0\x18ftypheic", "b/2.wav.bak": saved(tone(8000))}
    make_files(tmp_path, used | litter | others | lookalikes)
    listing = read_corpus(tmp_path)
    assert list(listing.clips["clip"]) == ["a/1.wav", "b/2.MOV"]
    assert listing.notes == ["6 other files were not read: 2 .pdf, 1 .txt, 1 .m3u, 1 .heic, 1 .bak."]


def test_a_folder_of_tables_counts_its_other_files(tmp_path):
    make_files(tmp_path, {"features.csv": b"label,a,b\nx,0.1,0.2\ny,0.3,0.5\n", "LICENSE": b"MIT"})
    assert read_corpus(tmp_path).notes == ["1 other file was not read: 1 without an extension."]


def test_a_folder_without_audio_says_what_it_holds(tmp_path):
    make_files(tmp_path, {"a/cries.zip": b"PK"})
    with pytest.raises(InputError, match=r"no audio .* 1 \.zip"):
        read_corpus(tmp_path)


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.wmv"])
def test_a_video_that_is_cut_off_is_corrupt(tmp_path, name):
    whole = encode(tmp_path / name, rate=48000, seconds=3, **RECORDINGS[name]).read_bytes()
    with pytest.raises(UnusableAudioError, match=r"^corrupt"):
        decode(whole[: len(whole) * 2 // 3])


def test_a_header_that_points_far_outside_the_file_prints_no_traceback(tmp_path, capfd):
    content = bytearray(saved(tone(SAMPLE_RATE), "W64"))
    chunk = content.index(b"data")
    content[chunk : chunk + 24] = b"junk" + bytes(12) + (2**62).to_bytes(8, "little")
    (tmp_path / "a.w64").write_bytes(content)
    with pytest.raises(UnusableAudioError, match=r"^corrupt"):
        decode(tmp_path / "a.w64")
    assert not capfd.readouterr().err
