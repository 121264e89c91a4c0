"""Decode the audio track of any media container, with FFmpeg through PyAV."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path
from typing import cast

import numpy as np
lazy from av import AudioFrame, AudioStream
lazy from av.container import InputContainer

from ..._extras import import_extra
from ..._typing import Array
from .signal import Signal

# A program that writes a WAV file to a pipe cannot know its size, and declares 0 or at
# least this many bytes. The decoder reports such a file as truncated.
UNKNOWN_SIZE_BYTES = 0x7F000000
WAV_HEADER_BYTES = 36  # the RIFF size of a WAV file without samples
# A file is truncated if it has less than this fraction of its declared samples.
MIN_DECODED_FRACTION = 0.99
MP3_PADDING_SAMPLES = 2000  # allowance for the encoder's delay and padding
BLOCK_SAMPLES = 2**16  # converted to an array at once; packets are too small for NumPy

DEMUXER_OPTIONS = {
    "protocol_whitelist": "none",  # prevents a playlist from opening other resources
    "max_probe_packets": "1",  # skips a 10 ms search of 16-bit PCM for other codecs
}

# These formats are bare frames: they store no timestamps, and taggers append to them.
ELEMENTARY_FORMATS = frozenset({"mp3", "aac"})
TAG_SIGNATURE = re.compile(rb"ID3[\x02-\x04]|TAG|LYRICSBEGIN")  # TAG is ID3v1 or APE

TIMESTAMP_JITTER_SECONDS = 0.02  # containers round timestamps; no shorter gap is filled
DISCONTINUITY_SECONDS = 10  # FFmpeg's default, in formats whose clock may be reset
MAX_GAP_SECONDS = 4 * 3600  # about 3 GB of silence at 48 kHz


class NotARecordingError(ValueError):
    """A file has no decodable audio stream."""


@contextmanager
def open_audio_stream(path: Path) -> Iterator[AudioStream]:
    """Provide the audio stream that is marked as the default, or else the first."""
    av = import_extra("av", "audio")
    stream = None
    with path.open("rb") as file:
        if file.peek(4).startswith(b"RIFX"):  # FFmpeg reads its PCM as little-endian
            raise ValueError(
                f"{path} is a big-endian WAV (RIFX) that is damaged, declares an "
                "incorrect size, or has an unsupported codec."
            )
        try:
            with av.open(file, "r", options=DEMUXER_OPTIONS) as media:
                streams = [
                    candidate
                    for candidate in media.streams.audio
                    if candidate.codec_context and candidate.codec_context.sample_rate
                ]
                if not streams:
                    raise NotARecordingError(f"{path} holds no sound that can be read.")
                default_flag = av.stream.Disposition.default
                stream = max(streams, key=lambda s: default_flag in s.disposition)
                yield stream
        except (av.FFmpegError, OSError) as error:
            raise (ValueError if stream else NotARecordingError)(
                f"{path} cannot be read: it is damaged, empty or not audio. Decoder "
                f"error: {error.strerror}."
            ) from error


def decode_container(path: Path) -> Signal:
    """Return the mean of the channels, with silence in the gaps of its timestamps."""
    with open_audio_stream(path) as stream:
        min_length = _get_min_length(stream)
        timeline = Timeline(stream, path)
        frames = map(timeline.append_frame, _decode_frames(stream, path))
        blocks = list(_average_channels(frames))
    if not blocks:
        raise ValueError(f"{path} is empty: it holds no samples.")
    samples = timeline.insert_gaps(np.concatenate(blocks))
    if len(samples) < min_length:
        _check_truncation(path)
    return Signal(samples, timeline.rate)


class Timeline:
    """Finds the gaps between frames. Time 0 is the start of the earliest stream."""

    def __init__(self, stream: AudioStream, path: Path) -> None:
        av = import_extra("av", "audio")
        container, self._path = _get_container(stream), path
        self.rate = 0  # of the first frame; probing may report a later one's
        self._is_lossy = stream.codec_context.codec.lossy
        self._has_timestamps = container.format.name not in ELEMENTARY_FORMATS
        self._may_reset = bool(container.format.flags & av.format.Flags.ts_discont.value)
        self._tolerance = TIMESTAMP_JITTER_SECONDS
        self._previous_time = -np.inf
        self._expected_time = (container.start_time or 0) / av.time_base
        self._sample_count = 0
        self._gap_lengths: dict[int, int] = {}  # by the index of the next sample

    def append_frame(self, frame: AudioFrame) -> AudioFrame:
        """Record any gap before a frame, and return the frame without its timestamp."""
        self.rate = self.rate or frame.sample_rate
        if frame.sample_rate != self.rate:
            raise ValueError(
                f"{self._path} changes its sample rate from {self.rate} Hz to "
                f"{frame.sample_rate} Hz after {self._sample_count / self.rate:.2f} s, "
                "as concatenated files do. Split it, or convert it to one rate."
            )
        duration = frame.samples / self.rate
        # Encoder delay and overlap shift timestamps by up to a frame.
        if self._is_lossy:
            self._tolerance = max(self._tolerance, TIMESTAMP_JITTER_SECONDS + duration)
        if self._has_timestamps and frame.time is not None:
            self._advance_to(frame.time)
        self._expected_time += duration
        self._sample_count += frame.samples
        frame.pts = None  # the converter needs them to increase, or to be absent
        return frame

    def insert_gaps(self, samples: Array) -> Array:
        """Return the samples of all the frames, with zeros in the gaps."""
        if not self._gap_lengths:
            return samples
        first, *others = np.split(samples, list(self._gap_lengths))
        gaps = (np.zeros(n, samples.dtype) for n in self._gap_lengths.values())
        return np.concatenate([first, *chain(*zip(gaps, others, strict=True))])

    def _advance_to(self, time: float) -> None:
        gap = time - self._expected_time
        is_reset = time < self._previous_time - self._tolerance or (
            self._may_reset and self._sample_count and gap > DISCONTINUITY_SECONDS
        )
        self._previous_time = time
        if is_reset:  # a chained stream has its own clock
            self._expected_time = time
        elif gap > MAX_GAP_SECONDS:
            raise ValueError(
                f"{self._path} has a gap of {gap:.0f} s in its timestamps, but at most "
                f"{MAX_GAP_SECONDS} s is filled with silence. Split or remux the file."
            )
        elif gap > self._tolerance:
            self._gap_lengths[self._sample_count] = round(gap * self.rate)
            self._expected_time = time


def _decode_frames(stream: AudioStream, path: Path) -> Iterator[AudioFrame]:
    """Yield the frames, skipping tags between them and any bytes after the last."""
    av = import_extra("av", "audio")
    is_elementary = _get_container(stream).format.name in ELEMENTARY_FORMATS
    pending_error, is_in_tag = None, False
    for packet in _get_container(stream).demux(stream):
        if packet.is_corrupt:
            _check_truncation(path)
        try:
            frames = packet.decode()
        except av.InvalidDataError as error:
            if not is_elementary:
                raise
            is_in_tag = is_in_tag or bool(TAG_SIGNATURE.search(bytes(packet)))
            pending_error = error
            continue
        if frames:
            if pending_error and not is_in_tag:
                raise pending_error
            pending_error, is_in_tag = None, False
        yield from frames


def _average_channels(frames: Iterator[AudioFrame]) -> Iterator[Array]:
    """Yield the mean of the channels, in blocks of float32."""
    av = import_extra("av", "audio")
    # A converter takes one layout and sample format; concatenated files may differ.
    for _, run in groupby(frames, lambda frame: (frame.layout.name, frame.format.name)):
        converter = av.AudioResampler("fltp", frame_size=BLOCK_SAMPLES, threads=1)
        for frame in chain(run, [None]):
            for block in converter.resample(frame):
                yield block.to_ndarray().mean(axis=0)


def _get_container(stream: AudioStream) -> InputContainer:
    return cast(InputContainer, stream.container)


def _get_min_length(stream: AudioStream) -> float:
    """Return a lower bound on the sample count, or 0 if the file declares none."""
    container = _get_container(stream)
    is_mp3 = container.format.name == "mp3"
    is_declared = container.duration_estimation_method != "bitrate" and (
        is_mp3 or not stream.codec_context.codec.lossy
    )
    if not (is_declared and stream.duration and stream.time_base):
        return 0
    seconds = float(stream.duration * stream.time_base)
    min_length = MIN_DECODED_FRACTION * seconds * stream.codec_context.sample_rate
    return min_length - MP3_PADDING_SAMPLES * is_mp3


def _check_truncation(path: Path) -> None:
    """Raise for a file that ends early, unless it is a WAV file of unknown size."""
    with path.open("rb") as file:
        signature, size = file.read(4), int.from_bytes(file.read(4), "little")
    if signature != b"RIFF" or WAV_HEADER_BYTES < size < UNKNOWN_SIZE_BYTES:
        raise ValueError(f"{path} is damaged: part of it is missing.")
