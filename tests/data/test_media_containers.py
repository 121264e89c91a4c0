"""Tracks, timestamps, tags and concatenated files."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from sklearn_seqhmm._data.audio import files
from sklearn_seqhmm.datasets import load_audio_folder

RATE_HZ = 24_000
ID3V1_TAG = b"TAG" + b"title".ljust(124, b"\0") + b"\xff"
LYRICS3_TAG = b"LYRICSBEGINLYR03000" + b"verse " * 500 + b"003019LYRICS200" + ID3V1_TAG


def make_tone(seconds=1, frequency=600, rate=RATE_HZ):
    return 0.4 * np.cos(2 * np.pi * frequency * np.arange(seconds * rate) / rate)


def encode_file(samples, rate=RATE_HZ, **options):
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, **options)
    return buffer.getvalue()


def write_tracks(format_name, codec, tracks, default_track=0, **options):
    """Encode tracks, each a dict from start times in seconds to samples."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=format_name, options=options) as container:
        streams = [container.add_stream(codec, RATE_HZ, layout="mono") for _ in tracks]
        streams[default_track].disposition = av.stream.Disposition.default
        for stream, track in zip(streams, tracks, strict=True):
            for start_seconds, samples in track.items():
                for offset in range(0, len(samples), 480):
                    block = samples[None, offset : offset + 480].astype(np.float32)
                    frame = av.AudioFrame.from_ndarray(block, "fltp", "mono")
                    frame.sample_rate, frame.time_base = RATE_HZ, Fraction(1, RATE_HZ)
                    frame.pts = round(start_seconds * RATE_HZ) + offset
                    container.mux(stream.encode(frame))
            container.mux(stream.encode(None))
    return buffer.getvalue()


@pytest.fixture
def decode_bytes(tmp_path):
    def decode_file(content, name="clip.mp3"):
        path = tmp_path / "bus" / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
        return load_audio_folder(tmp_path).data[0]

    return decode_file


def find_onset_seconds(signal):
    return np.argmax(np.abs(signal) > 0.2) / signal.sample_rate


CODECS = pytest.mark.parametrize(
    ("format_name", "codec"), [("matroska", "pcm_s16le"), ("webm", "libopus"), ("mp4", "aac")]
)


@CODECS
def test_default_track_keeps_start_offset(decode_bytes, format_name, codec):
    tracks = [{0: make_tone(3)}, {1.5: make_tone()}]
    signal = decode_bytes(write_tracks(format_name, codec, tracks, 1), "clip.mka")
    assert find_onset_seconds(signal) == pytest.approx(1.5, abs=0.02)


@CODECS
def test_timestamp_gaps_become_silence(decode_bytes, format_name, codec):
    silence = np.zeros(RATE_HZ)
    track = {0: silence, 1.25: silence, 14: np.append(silence, make_tone())}
    signal = decode_bytes(write_tracks(format_name, codec, [track]), "clip.mka")
    assert find_onset_seconds(signal) == pytest.approx(15, abs=0.02)


@pytest.mark.parametrize(("format_name", "codec"), [("mpegts", "mp2"), ("matroska", "flac")])
def test_clock_offset_of_all_streams_adds_no_silence(decode_bytes, format_name, codec):
    content = write_tracks(format_name, codec, [{900: make_tone()}])
    assert find_onset_seconds(decode_bytes(content, "clip.mka")) < 0.03


def test_excessive_gap_raises(decode_bytes):
    content = write_tracks("matroska", "pcm_s16le", [{0: make_tone(), 1e6: make_tone()}])
    with pytest.raises(ValueError, match=r"clip\.mka has a gap of 999999 s"):
        decode_bytes(content, "clip.mka")


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_24", "DOUBLE"])
def test_big_endian_wav_is_decoded_unless_truncated(decode_bytes, subtype):
    stereo = np.column_stack([make_tone(), make_tone(frequency=90)])
    content = encode_file(stereo, format="WAV", subtype=subtype, endian="BIG")
    assert_allclose(decode_bytes(content, "clip.wav"), stereo.mean(axis=1), atol=1e-4)
    with pytest.raises(ValueError, match=r"big-endian.*damaged"):
        decode_bytes(content[:9000], "clip.wav")


@pytest.mark.parametrize("write_xing", ["0", "1"])
@pytest.mark.parametrize(
    "trailer", [ID3V1_TAG, LYRICS3_TAG, bytes(50_000)], ids=["id3v1", "lyrics3", "zeros"]
)
def test_mp3_trailer_is_ignored(decode_bytes, capfd, write_xing, trailer):
    content = write_tracks("mp3", "libmp3lame", [{0: make_tone()}], write_xing=write_xing)
    assert_array_equal(decode_bytes(content + trailer), decode_bytes(content))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("write_xing", ["0", "1"])
@pytest.mark.parametrize(
    "separator", [b"", ID3V1_TAG, LYRICS3_TAG], ids=["none", "id3v1", "lyrics3"]
)
def test_concatenated_mp3_files_are_decoded(decode_bytes, write_xing, separator):
    first, second = (
        write_tracks("mp3", "libmp3lame", [{0: samples}], write_xing=write_xing)
        for samples in (np.zeros(RATE_HZ), make_tone(2))
    )
    signal = decode_bytes(first + separator + second)
    assert find_onset_seconds(signal) == pytest.approx(1.1, abs=0.1)
    assert len(signal) / RATE_HZ == pytest.approx(3.1, abs=0.1)


def test_joined_mp3_files_may_differ_in_channels_but_not_rate(decode_bytes):
    mono = encode_file(make_tone(), format="MP3")
    stereo = encode_file(np.column_stack([make_tone()] * 2), format="MP3")
    assert len(decode_bytes(mono + stereo)) / RATE_HZ == pytest.approx(2, abs=0.15)
    with pytest.raises(ValueError, match=r"clip\.mp3 .* from 24000 Hz to 32000 Hz"):
        decode_bytes(mono + encode_file(make_tone(), 32_000, format="MP3"))


@pytest.mark.parametrize("format_name", ["FLAC", "WAV"])
def test_concatenated_lossless_files_raise(decode_bytes, format_name):
    content = encode_file(make_tone(), format=format_name)
    with pytest.raises(ValueError, match="concatenated"):
        decode_bytes(2 * content, f"clip.{format_name}")


@pytest.mark.parametrize("write_xing", ["0", "1"])
def test_mp3_with_overwritten_frames_raises(decode_bytes, write_xing):
    content = write_tracks("mp3", "libmp3lame", [{0: make_tone(4)}], write_xing=write_xing)
    start = len(content) // 4
    with pytest.raises(ValueError, match="damaged"):
        decode_bytes(content[:start] + bytes(start) + content[2 * start :])


@pytest.mark.parametrize("format_name", ["WAV", "FLAC", "MP3"])
def test_both_decoders_agree(tmp_path, monkeypatch, rng, format_name):
    path = tmp_path / "clip"
    path.write_bytes(encode_file(rng.normal(0, 0.1, (30_000, 2)), format=format_name))
    expected = files.decode_container(path)
    monkeypatch.delattr(files, "decode_container")
    assert_allclose(files.decode_file(path), expected, atol=1e-5)
