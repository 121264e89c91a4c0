"""Read labelled recordings from a directory."""

import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.utils import Bunch
lazy from tqdm import tqdm

from .._data.audio.conversion import validate_signal
from .._data.audio.files import read_sample_rate
from .._data.audio.media_containers import NotARecordingError
from .._data.audio.resampling import resample
from .._data.ragged import make_ragged_array
from .._parallel import Threads
from .._typing import FloatArray
from .._validation import check_integer
from .._warnings import warn_user

# A file with such a suffix must be a recording, so failing to read it is an error.
RECORDING_SUFFIX_PATTERN = re.compile(
    r"\.(wav|wave|bwf|w64|rf64|flac|ogg|oga|opus|mp3|mp2|aif|aiff|aifc|au|snd|caf|sph"
    r"|m4a|m4b|aac|alac|wma|amr|awb|ac3|ape|wv|mka|weba|spx|3ga|raw|pcm"
    r"|mp4|m4v|mov|3gp|3gpp|webm|mkv|avi|wmv)"
)
# Files that are never recordings: text, tables, images, playlists and code.
IGNORED_FILE_PATTERN = re.compile(
    r"\..*|(readme|licen[cs]e|copying|makefile|icon\r)|.*\.(txt|md|rst|log|csv|tsv|json"
    r"|xml|ya?ml|toml|ini|db|pdf|docx?|xlsx?|od[st]|rtf|html?|jpe?g|png|gif|bmp|tiff?"
    r"|svg|webp|heic|m3u8?|pls|cue|lab|textgrid|eaf|py|ipynb|sh|lnk|url)"
)
SYSTEM_DIRECTORIES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
MAX_SAMPLE_RATE_HZ = 1_000_000  # above that of any audio recorder


def load_audio_folder(
    path: str | os.PathLike[str],
    sample_rate: int | None = None,
    *,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Bunch:
    """Load recordings from a directory that has one subdirectory for each class.

    It reads WAV, FLAC, OGG, MP3, M4A and every other format of PyAV, at any depth below
    a class's directory, and averages the channels. Text, images, hidden directories and
    operating system metadata are skipped; any other unreadable file is named in a
    warning. A recording that is empty, outside every class's directory, or corrupt
    according to the decoder raises a ValueError.

    Of several audio tracks, it reads the default one. A late start and gaps in the
    timestamps become silence, so that times are those that a player shows.

    This needs the "audio" extra.

    Parameters
    ----------
    path : str or path-like
        The root directory.
    sample_rate : int, default=None
        Resample every recording to this many samples per second. None is the lowest
        of their rates.
    n_jobs : int or None, default=None
        The number of threads; -1 is one per core.
    verbose : int, default=0
        1 shows a progress bar.

    Returns
    -------
    Bunch
        The recordings, in the order of their paths, which is the same on any machine.

        data : ndarray of shape (n_signals,)
            An object array of float32 :class:`Signal`, with full scale at 1.
        target : ndarray of shape (n_signals,)
            The name of each recording's class directory.
        filenames : ndarray of shape (n_signals,)
            The path of each recording.
        sample_rate : int
            The rate of all the signals.

    Examples
    --------
    >>> from sklearn_seqhmm.datasets import load_audio_folder
    >>> street = load_audio_folder("recordings")  # doctest: +SKIP
    >>> street.target  # doctest: +SKIP
    array(['bus', 'bus', 'tram'], dtype='<U4')
    """
    if sample_rate is not None:
        sample_rate = check_integer("sample_rate", sample_rate, 1, MAX_SAMPLE_RATE_HZ)
    threads = Threads(n_jobs)
    root = Path(path).expanduser()
    rates = find_recordings(root, threads)
    files = list(rates)
    check_layout(root, files)
    rate = sample_rate or min(rates.values())

    def load_file(file: Path) -> FloatArray:
        signal = resample(validate_signal(file, str(file)), rate)
        return signal.astype(np.float32, copy=False)

    signals = threads.map(load_file, files)
    return Bunch(
        data=make_ragged_array(tqdm(signals, "Loading", len(files), disable=not verbose)),
        target=np.array([normalize_name(file.relative_to(root).parts[0]) for file in files]),
        filenames=np.array([str(file) for file in files]),
        sample_rate=rate,
    )


def normalize_name(name: str) -> str:
    """Normalize to NFC, since macOS may store accented letters decomposed."""
    return unicodedata.normalize("NFC", name)


def iter_files(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files below `directory` in order, following links but not cycles."""
    ancestors |= {directory.resolve()}
    for entry in sorted(directory.iterdir(), key=lambda e: (normalize_name(e.name), e.name)):
        if not entry.is_dir():
            yield entry
        elif not (
            entry.name.startswith(".")
            or entry.name in SYSTEM_DIRECTORIES
            or entry.resolve() in ancestors
        ):
            yield from iter_files(entry, ancestors)


def detect_sample_rate(file: Path) -> int | None:
    """Return the sample rate; 0 if it cannot be read, and None for an ignored file."""
    # macOS stores the metadata of "a.wav" in "._a.wav".
    has_audio_suffix = RECORDING_SUFFIX_PATTERN.fullmatch(file.suffix.lower())
    if has_audio_suffix and not file.name.startswith("._"):
        return read_sample_rate(file)
    if not file.is_file() or IGNORED_FILE_PATTERN.fullmatch(file.name.lower()):
        return None
    try:
        return read_sample_rate(file)
    except NotARecordingError:
        return 0


def find_recordings(root: Path, threads: Threads) -> dict[Path, int]:
    """Return the rate of each recording, and warn of unreadable files."""
    files = list(iter_files(root))
    rates = dict(zip(files, threads.map(detect_sample_rate, files), strict=True))
    unreadable_files = [file for file, rate in rates.items() if rate == 0]
    if unreadable_files:
        warn_user(
            f"{len(unreadable_files)} file(s) hold no readable audio and are left out: "
            + ", ".join([*map(str, unreadable_files[:5]), "..."][: len(unreadable_files)])
        )
    return {file: rate for file, rate in rates.items() if rate}


def check_layout(root: Path, files: list[Path]) -> None:
    """Raise if `root` has no recordings, or one outside every class directory."""
    hint = f"Give each class a directory, as in {root / 'bus' / 'clip.wav'}."
    if not files:
        raise ValueError(f"There are no recordings in {root}. {hint}")
    for file in files:
        if file.parent == root:
            raise ValueError(f"{file} is not in the directory of a class. {hint}")
