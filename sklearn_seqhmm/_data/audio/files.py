"""Decode a recording.

libsndfile decodes a whole file in one call, without the GIL, but trusts the length in
its header. So it gets the WAV, FLAC and MP3 files whose headers match their contents.
Every other file goes to FFmpeg, packet by packet, which also diagnoses damage.
"""

import os
import re
from collections.abc import Callable
from functools import partial
from io import BytesIO
from operator import attrgetter
from pathlib import Path
from typing import BinaryIO, NoReturn

import numpy as np
lazy from soundfile import SoundFile

from ..._extras import import_extra
from .media_containers import decode_container, open_audio_stream
from .signal import Signal

ID3V1_BYTES = 128  # a tag at the end of a file
ID3V2_HEADER_BYTES = 10
HEADER_BYTES = 64  # covers a Xing header up to its byte count, and FLAC's STREAMINFO
INT16_FULL_SCALE = 2**15

# An MPEG layer 3 frame header, side information, and a Xing or Info header whose flags
# declare a frame count and a byte count.
XING_HEADER = re.compile(
    rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb].{11,36}?(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]"
    rb".{4}(?P<size>.{4})",
    re.DOTALL,
)
WAV_HEADER = re.compile(rb"\0?RIF[FX].{4}WAVE", re.DOTALL)  # after any padding byte
MPEG_SYNC = re.compile(rb"\xff[\xe0-\xff]")  # the start of any frame
# The signature, then a STREAMINFO block, whose sample count is 0 if it is unknown.
FLAC_HEADER = re.compile(rb"fLaC[\0\x80]\0\0\x22.{14}(?P<sample_count>.{4})", re.DOTALL)


def read_sample_rate(path: Path) -> int:
    """Return a recording's sample rate, without decoding it."""
    if rate := _read_with_libsndfile(path, attrgetter("samplerate")):
        return rate
    with open_audio_stream(path) as stream:
        return stream.codec_context.sample_rate


def decode_file(path: Path) -> Signal:
    """Return the mean of a recording's channels, as float32 with full scale at 1."""
    signal = _read_with_libsndfile(path, partial(_decode_sound_file, path))
    return decode_container(path) if signal is None else signal


def _read_with_libsndfile[Result](path: Path, read: Callable[[SoundFile], Result]) -> Result | None:
    """Apply `read` to the open file, or return None if the file needs FFmpeg."""
    soundfile = import_extra("soundfile", "audio")
    with path.open("rb", buffering=0) as file:
        trailer_size = _measure_trailer(file, path)
    if trailer_size is None:
        return None
    source: BytesIO | bytes | str
    if trailer_size > ID3V1_BYTES:  # the MP3 decoder would print a warning about it
        source = BytesIO(path.read_bytes()[:-trailer_size])
    else:  # soundfile encodes a str strictly, which fails unless the name is UTF-8
        source = str(path.absolute()) if os.name == "nt" else bytes(path.absolute())
    try:
        with soundfile.SoundFile(source) as sound_file:
            return read(sound_file)
    except soundfile.LibsndfileError:
        return None


def _measure_trailer(file: BinaryIO, path: Path) -> int | None:
    """Count the bytes after the audio; None unless the header's length is reliable."""
    file_size = os.fstat(file.fileno()).st_size
    header = file.read(HEADER_BYTES)
    if header.startswith((b"RIFF", b"RIFX")):
        size = int.from_bytes(header[4:8], "big" if header[3:4] == b"X" else "little")
        # The size excludes these 8 bytes, and perhaps a padding byte.
        if file_size - size in (8, 9):
            return 0
        file.seek(size + 8)
        if WAV_HEADER.match(file.read(HEADER_BYTES)):
            _raise_concatenated(path)
        return None
    if match := FLAC_HEADER.match(header):
        return 0 if any(match["sample_count"]) else None
    audio_start = 0
    if header.startswith(b"ID3"):  # its size has 7 bits in each of 4 bytes
        tag_size = sum(byte << 7 * k for k, byte in enumerate(reversed(header[6:10])))
        audio_start = file.seek(ID3V2_HEADER_BYTES + tag_size)
        header = file.read(HEADER_BYTES)
    if not (match := XING_HEADER.match(header)):
        return None
    trailer_size = file_size - file.seek(audio_start + int.from_bytes(match["size"]))
    if trailer_size < 0 or MPEG_SYNC.search(file.read()):  # truncated, or concatenated
        return None
    return trailer_size


def _decode_sound_file(path: Path, sound_file: SoundFile) -> Signal | None:
    """Average the channels, or return None unless that gives all the samples."""
    if sound_file.format == "FLAC" and FLAC_HEADER.search(path.read_bytes(), 1):
        _raise_concatenated(path)
    # NumPy converts 16-bit PCM several times as fast as libsndfile does.
    is_int16 = sound_file.subtype == "PCM_16"
    dtype, full_scale = ("int16", INT16_FULL_SCALE) if is_int16 else ("float32", 1)
    first, *others = sound_file.read(sound_file.frames, dtype, always_2d=True).T
    if not 0 < len(first) == sound_file.frames:
        return None
    samples = np.ascontiguousarray(first, np.float32)
    for channel in others:
        samples += channel
    if is_int16 or others:
        samples *= 1 / (full_scale * sound_file.channels)
    return Signal(samples, sound_file.samplerate)


def _raise_concatenated(path: Path) -> NoReturn:
    raise ValueError(
        f"{path} consists of concatenated files, but its header describes only the "
        "first. Split it, or join the files with an audio editor."
    )
