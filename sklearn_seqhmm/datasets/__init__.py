"""Simulated data, and a loader for the user's own recordings."""

lazy from .._data.audio.signal import Signal, get_rate_class
lazy from ._audio_directory import load_audio_folder
lazy from ._dyads import make_dyad_interactions
lazy from ._mixtures import mix_signals
lazy from ._vehicles import make_vehicle_signals

__all__ = [
    "Signal",
    "load_audio_folder",
    "make_dyad_interactions",
    "make_vehicle_signals",
    "mix_signals",
]


def __getattr__(name: str) -> type[Signal]:
    return get_rate_class(name)  # skops looks up a saved Signal's class here
