import os
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from sklearn_seqhmm.datasets import load_audio_folder


def make_tone(rate=8000, frequency_hz=440, seconds=1):
    return 0.5 * np.sin(2 * np.pi * frequency_hz * np.arange(seconds * rate) / rate)


@pytest.fixture
def write_audio(tmp_path):
    def write_file(name, samples=None, rate=8000, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w+b") as file:
            options.setdefault("format", path.suffix[1:])
            samples = make_tone(rate) if samples is None else samples
            soundfile.write(file, samples, rate, **options)
        return path

    return write_file


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("a.wav", {"subtype": "PCM_U8"}, 1e-2),
        ("a.WAV", {"subtype": "PCM_16"}, 1e-4),
        ("a.wav", {"subtype": "PCM_24"}, 1e-6),
        ("a.wav", {"subtype": "PCM_32"}, 1e-6),
        ("a.wav", {"subtype": "FLOAT"}, 1e-6),
        ("a.wav", {"subtype": "GSM610"}, 0.5),
        ("a.wav", {"format": "FLAC"}, 1e-4),
        ("a.flac", {}, 1e-4),
        ("a.aif", {"format": "AIFF"}, 1e-4),
        ("a.ogg", {}, 0.1),
        ("a.mp3", {}, 0.1),
        ("take 1.2", {"format": "WAV"}, 1e-4),
    ],
)
def test_supported_formats_decode_accurately(tmp_path, write_audio, name, options, tolerance):
    write_audio(f"bus/{name}", **options)
    loaded = load_audio_folder(tmp_path)
    assert loaded.sample_rate == 8000
    assert loaded.data[0].dtype == np.float32
    assert_allclose(loaded.data[0][:8000], make_tone(), atol=tolerance)


def encode_file(path, samples, codec, rate=44100, has_cover=False, quality=None, **options):
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w", options=options) as media:
        stream = media.add_stream(codec, rate=rate, layout="mono")
        if quality:
            vbr_options = {"flags": "+qscale", "global_quality": str(quality)}
            stream.codec_context.options = vbr_options
        if has_cover:
            picture = media.add_stream("png", width=200, height=200, pix_fmt="rgb24")
            picture.disposition = av.stream.Disposition.attached_pic.value
            pixels = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype="u1")
            media.mux(picture.encode(av.VideoFrame.from_ndarray(pixels)) + picture.encode())
        frame = av.AudioFrame.from_ndarray(samples.astype("f4")[None], "fltp", "mono")
        frame.sample_rate = rate
        media.mux(stream.encode(frame) + stream.encode(None))


@pytest.mark.parametrize("is_loud_first", [True, False])
@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp3", "libmp3lame", {"quality": 236, "write_xing": "0"}),
        ("a.mp3", "libmp3lame", {"has_cover": True, "write_xing": "0"}),
        ("a.mp3", "libmp3lame", {"has_cover": True}),
        ("a.M4A", "aac", {}),
        ("a.aac", "aac", {}),
        ("a.opus", "libopus", {"rate": 48000}),
        ("a.webm", "libopus", {"rate": 48000}),
    ],
)
def test_compressed_files_load_at_full_length(tmp_path, rng, name, codec, options, is_loud_first):
    samples = np.append(rng.uniform(-0.5, 0.5, 40_000), np.zeros(400_000))
    encode_file(tmp_path / "bus" / name, samples[:: 1 if is_loud_first else -1], codec, **options)
    assert 0 <= len(load_audio_folder(tmp_path).data[0]) - len(samples) < 3000


def test_files_without_declared_length_load_fully(tmp_path, write_audio):
    flac = write_audio("bus/a.flac")
    content = bytearray(flac.read_bytes())
    content[22:26] = bytes(4)  # the total in STREAMINFO
    flac.write_bytes(content)
    ogg = write_audio("bus/b.ogg")
    unterminated_ogg = write_audio("bus/c.ogg", make_tone(frequency_hz=100))
    ogg.write_bytes(ogg.read_bytes() + unterminated_ogg.read_bytes())
    # Clear the end-of-stream bit of the last page, and recompute that page's checksum.
    content = bytearray(unterminated_ogg.read_bytes())
    page = content.rindex(b"OggS")
    content[page + 5], content[page + 22 : page + 26], crc = 0, bytes(4), 0
    for byte in content[page:]:
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1 ^ 0x104C11DB7) if crc >> 31 else crc << 1
    content[page + 22 : page + 26] = crc.to_bytes(4, "little")
    unterminated_ogg.write_bytes(content)
    lengths = list(map(len, load_audio_folder(tmp_path).data))
    assert_allclose(lengths, [8000, 16000, 8000], atol=700)


def test_channels_are_averaged(tmp_path, write_audio):
    write_audio("bus/a.wav", np.column_stack([make_tone(), make_tone(frequency_hz=100)]))
    expected = (make_tone() + make_tone(frequency_hz=100)) / 2
    assert_allclose(load_audio_folder(tmp_path).data[0], expected, atol=1e-4)


def test_paths_are_sorted_normalized_and_filtered(tmp_path, write_audio):
    names = ["Tram/b.wav", "bus/B.wav", "bus/a.wav", "bus/day 2/a.wav", "ve\u0301lo/é.wav"]
    for name in reversed(names):
        write_audio(name)
    write_audio("bus/.Trashes/old.wav")
    write_audio("__MACOSX/bus/a.wav")
    (tmp_path / "docs").mkdir()
    for ignored_name in [".DS_Store", "bus/._a.wav", "bus/Thumbs.db", "README", "docs/a.pdf"]:
        (tmp_path / ignored_name).write_bytes(b"\0\5\26\7" * 100)
    (tmp_path / "bus/notes.txt").write_text("windy day\n" * 50, encoding="utf-16")
    loaded = load_audio_folder(str(tmp_path))
    assert loaded.target.tolist() == ["Tram", "bus", "bus", "bus", "v\u00e9lo"]
    assert list(map(Path, loaded.filenames)) == [tmp_path / name for name in names]
    assert (loaded.data.shape, loaded.data.dtype) == ((5,), object)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's file names")
def test_symlinks_and_non_utf8_names_load(tmp_path, write_audio):
    write_audio(os.fsdecode(b"store/caf\xe9.wav"))
    write_audio("data/bus/a.wav")
    (tmp_path / "data/tram").symlink_to(tmp_path / "store")
    (tmp_path / "data/bus/loop").symlink_to(tmp_path / "data")
    assert load_audio_folder(tmp_path / "data").target.tolist() == ["bus", "tram"]


def test_mixed_rates_are_resampled_to_minimum(tmp_path, write_audio):
    write_audio("bus/a.wav")
    write_audio("tram/b.wav", make_tone(44100) + make_tone(44100, frequency_hz=7000) / 2, 44100)
    loaded = load_audio_folder(tmp_path, n_jobs=2)
    assert [loaded.sample_rate, *(x.sample_rate for x in loaded.data)] == [8000] * 3
    assert_allclose(loaded.data[1][50:-50], make_tone()[50:-50], atol=2e-3)


@pytest.mark.parametrize("suffix", ["wav", "aiff", "flac", "mp3", "au", "w64"])
@pytest.mark.parametrize("fraction", [0, 0.001, 0.6])
def test_truncated_file_is_named_in_error(tmp_path, write_audio, rng, suffix, fraction):
    write_audio("bus/good.wav")
    path = write_audio(f"bus/bad.{suffix}", rng.uniform(-0.5, 0.5, 40000))
    os.truncate(path, int(fraction * path.stat().st_size))
    with pytest.raises(ValueError, match=f"bad.{suffix} .*(damaged|empty)"):
        load_audio_folder(tmp_path)


def test_wav_with_unknown_chunk_size_loads_fully(tmp_path, write_audio):
    path = write_audio("bus/a.wav")
    content = bytearray(path.read_bytes())
    content[4:8] = content[40:44] = b"\xff" * 4
    path.write_bytes(content)
    assert_allclose(load_audio_folder(tmp_path).data[0], make_tone(), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "samples", "message"),
    [
        ("bus/b.wav", [], "b.wav is empty"),
        ("bus/b.wav", [0, np.nan], "b.wav holds NaN at sample 1"),
        ("b.wav", [0.0], "b.wav is not in the directory of a class"),
    ],
)
def test_invalid_recording_raises(tmp_path, write_audio, name, samples, message):
    write_audio("bus/a.wav")
    write_audio(name, np.array(samples), format="WAV", subtype="FLOAT")
    with pytest.raises(ValueError, match=message):
        load_audio_folder(tmp_path)


def test_non_utf8_tag_is_ignored(tmp_path):
    path = tmp_path / "bus" / "a.wav"
    path.parent.mkdir()
    with soundfile.SoundFile(path, "w", 8000, 1) as file:
        file.title = "Zurich"
        file.write(make_tone())
    path.write_bytes(path.read_bytes().replace(b"Zurich", "Zürich".encode("latin-1")))
    assert len(load_audio_folder(tmp_path).data[0]) == 8000


def test_truncated_file_with_long_comment_raises(tmp_path):
    path = tmp_path / "bus" / "a.wav"
    path.parent.mkdir()
    with soundfile.SoundFile(path, "w", 8000, 1) as file:
        file.comment = "windy " * 340
        file.write(make_tone())
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(ValueError, match=r"a\.wav .*is damaged"):
        load_audio_folder(tmp_path)


def test_unreadable_file_warns_or_raises_by_suffix(tmp_path, write_audio):
    write_audio("bus/a.wav")
    (tmp_path / "bus/b.dat").write_bytes(bytes(4000))
    with pytest.warns(UserWarning, match=r"left out: .*b\.dat$"):
        assert len(load_audio_folder(tmp_path).data) == 1
    (tmp_path / "bus/b.dat").rename(tmp_path / "bus/b.raw")
    with pytest.raises(ValueError, match=r"b\.raw holds no sound"):
        load_audio_folder(tmp_path)


def test_playlist_entries_are_not_loaded(tmp_path, write_audio):
    write_audio("bus/a.wav")
    (tmp_path / "bus/list.ffconcat").write_text("ffconcat version 1.0\nfile a.wav\n")
    with pytest.warns(UserWarning, match="list.ffconcat"):
        assert len(load_audio_folder(tmp_path).data) == 1


@pytest.mark.parametrize("rate", [11025, 44100, 48000])
def test_resampling_preserves_passband_and_rejects_aliases(tmp_path, write_audio, rate):
    for frequency_hz in (3700, 4200):
        write_audio(f"{frequency_hz}/a.wav", make_tone(rate, frequency_hz), rate, subtype="FLOAT")
    passband_std, alias_std = (x[500:-500].std() for x in load_audio_folder(tmp_path, 8000).data)
    assert passband_std == pytest.approx(make_tone().std(), rel=0.01)
    assert alias_std < 1e-3 * passband_std


def test_verbose_prints_progress(tmp_path, write_audio, capsys):
    write_audio("bus/a.wav")
    load_audio_folder(tmp_path, verbose=1)
    assert "1/1" in capsys.readouterr().err


def test_empty_or_missing_directory_raises(tmp_path):
    with pytest.raises(ValueError, match="no recordings"):
        load_audio_folder(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        load_audio_folder(tmp_path / "absent")


def test_bus_tram_dataset_loads(data_directory):
    street = load_audio_folder(data_directory / "bus_tram")
    assert (len(street.data), street.sample_rate) == (244, 8000)
    assert set(street.target) == {"bus", "tram"}
