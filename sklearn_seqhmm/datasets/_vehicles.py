"""A simulator of ground vehicles that pass a microphone."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state
lazy from scipy import fft

from .._data.ragged import make_ragged_array
from .._typing import FloatArray, IntArray, ObjectArray
from .._validation import check_integer, check_number

SPEED_OF_SOUND = 343.0  # m/s
MAX_HARMONIC_HZ = 490.0  # below the Nyquist frequency of the default sample rate
N_GEARS = 4
MAX_TOTAL_SAMPLES = 10**9  # 8 GB of float64
WAVETABLE_SAMPLES = 2048  # in one cycle of a stored waveform
CONTROL_STEP_SECONDS = 0.05  # between the points of a slowly varying curve

# These set the difficulty. The types differ little on average but much in each gear,
# and a recording has only some gears, so one state per type is not enough.
FIRING_RANGE_HZ = (42.0, 95.0)
TYPE_STD_DB = 1.0  # of a harmonic's level between types
GEAR_STD_DB = 4.5  # of a harmonic's level between gears
SITE_STD_DB = 2.5  # of a site's frequency response
THROTTLE_LOG_STD = 0.05  # of the engine's speed
MEAN_SECONDS_IN_GEAR = 8.0


class Vehicle(NamedTuple):
    """The parameters of one type of vehicle."""

    firing_rates: FloatArray  # (N_GEARS,), Hz, when cruising in each gear
    speeds: FloatArray  # (N_GEARS,), m/s, likewise
    engine_levels: FloatArray  # (N_GEARS, n_harmonics), dB; they change with the load
    track_levels: FloatArray  # (n_harmonics,), dB
    track_pitch: float  # metres from one track link, or block of tread, to the next


def make_vehicle_signals(
    n_signals: int = 180,
    *,
    n_classes: int = 9,
    duration: float = 20.0,
    sample_rate: float = 1025.621,
    snr: float = 15.0,
    random_state: int | np.random.RandomState | None = None,
) -> tuple[ObjectArray, IntArray]:
    """Simulate recordings of vehicles that pass a microphone, one in each.

    A type of vehicle has its own engine harmonics in each of four gears, and its own
    track harmonics. In a recording, it changes gear and speed, and its range sets its
    level and Doppler shift. Each site has its own frequency response, and adds ground
    noise and gusts of wind. The defaults follow section 5 of the vehicle paper, but
    this is not the paper's data.

    The types are the same in every call, so data from one `random_state` can test a
    model that was trained on data from another.

    Parameters
    ----------
    n_signals : int, default=180
        The number of recordings, divided equally among the classes.
    n_classes : int, default=9
        The number of types of vehicle.
    duration : float, default=20.0
        The mean length of a recording in seconds. Lengths vary by a quarter either way.
    sample_rate : float, default=1025.621
        Samples per second, at least 500. The harmonics all lie below about 500 Hz.
    snr : float, default=15.0
        The mean ratio of the vehicle's power to that of the noise, in dB.
    random_state : int or RandomState, default=None
        Seeds the recordings.

    Returns
    -------
    X : ndarray of shape (n_signals,)
        An object array of 1-D float64 signals, in random order.
    y : ndarray of shape (n_signals,)
        The type of each vehicle, from 0 to ``n_classes - 1``.

    Examples
    --------
    >>> from sklearn_seqhmm.datasets import make_vehicle_signals
    >>> X, y = make_vehicle_signals(6, n_classes=3, random_state=0)
    >>> X.shape, X[0].ndim, sorted(y.tolist())
    ((6,), 1, [0, 0, 1, 1, 2, 2])
    """
    n_signals = check_integer("n_signals", n_signals, 1)
    n_classes = check_integer("n_classes", n_classes, 1, n_signals)
    duration = check_number("duration", duration, 0.1)
    sample_rate = check_number("sample_rate", sample_rate, 500)
    snr = check_number("snr", snr, -200, 200)
    if (n_samples := n_signals * duration * sample_rate) > MAX_TOTAL_SAMPLES:
        raise ValueError(
            f"n_signals * duration * sample_rate is {n_samples:.3g} samples, but the "
            f"limit is {MAX_TOTAL_SAMPLES:.0e}. Note that duration is in seconds."
        )
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
    vehicles = [draw_vehicle(label) for label in range(n_classes)]
    y = rng.permutation(np.arange(n_signals) % n_classes)
    lengths = (duration * sample_rate * rng.uniform(0.75, 1.25, n_signals)).astype(int)
    X = make_ragged_array(
        simulate_pass(vehicles[label], length, sample_rate, snr, rng)
        for label, length in zip(y, lengths.tolist(), strict=True)
    )
    return X, y


def draw_vehicle(label: int) -> Vehicle:
    """Draw a type of vehicle, from a seed that is its label."""
    rng = np.random.RandomState(label)  # stable across NumPy versions
    orders = np.arange(1, 13)
    # One rate from each quarter of the range, so that no type is simply low or high.
    positions = (rng.permutation(N_GEARS) + rng.uniform(size=N_GEARS)) / N_GEARS
    mean_levels = rng.normal(-6 * np.log10(orders), TYPE_STD_DB)
    min_frequency, max_frequency = FIRING_RANGE_HZ
    return Vehicle(
        firing_rates=min_frequency * (max_frequency / min_frequency) ** positions,
        speeds=rng.uniform(2.5, 3.5) * 1.5 ** np.arange(N_GEARS),
        engine_levels=rng.normal(mean_levels, GEAR_STD_DB, (N_GEARS, len(orders))),
        track_levels=rng.normal(-6 - 20 * np.log10(orders[:4]), 3),
        track_pitch=rng.uniform(0.12, 0.2),
    )


def simulate_pass(
    vehicle: Vehicle, length: int, rate: float, snr: float, rng: np.random.Generator
) -> FloatArray:
    """Simulate `length` samples of one vehicle's pass."""
    n_points = int(length / rate / CONTROL_STEP_SECONDS) + 2
    gears = draw_gears(n_points, rng)
    throttle = np.exp(THROTTLE_LOG_STD * draw_smooth_curve(n_points, 2.0, rng))
    speed = vehicle.speeds[gears] * throttle
    road_position = np.cumsum(speed) * CONTROL_STEP_SECONDS
    road_position -= road_position[-1] * rng.uniform(0.3, 0.7)
    distance = np.hypot(road_position, rng.uniform(25, 75))
    doppler = 1 / (1 + speed * road_position / distance / SPEED_OF_SOUND)

    points = np.arange(length) / (rate * CONTROL_STEP_SECONDS)

    def interpolate_curve(curve: FloatArray) -> FloatArray:
        return np.interp(points, np.arange(n_points), curve)

    gear = gears[points.astype(int)]
    firing_frequency = interpolate_curve(vehicle.firing_rates[gears] * throttle * doppler)
    track_frequency = interpolate_curve(speed / vehicle.track_pitch * doppler)
    track_levels = np.tile(vehicle.track_levels, (N_GEARS, 1))
    signal = synthesize_harmonics(firing_frequency, vehicle.engine_levels, gear, rate, rng)
    signal += synthesize_harmonics(track_frequency, track_levels, gear, rate, rng)
    signal = apply_site_response(signal / interpolate_curve(distance), rate, rng)

    gusts = interpolate_curve(np.exp(0.7 * draw_smooth_curve(n_points, 1.5, rng)))
    ground = draw_lowpass_noise(length, 150 / rate, rng)
    wind = normalize_power(draw_lowpass_noise(length, 15 / rate, rng) * gusts)
    noise = normalize_power(ground + rng.uniform(0.3, 1.5) * wind)
    return normalize_power(signal) + noise * 10 ** (-rng.normal(snr, 2) / 20)


def draw_gears(n_points: int, rng: np.random.Generator) -> IntArray:
    """Shift up or down by one gear at random times."""
    shifts = rng.random(n_points) < CONTROL_STEP_SECONDS / MEAN_SECONDS_IN_GEAR
    steps = rng.integers(N_GEARS) + np.cumsum(shifts * rng.choice([-1, 1], n_points))
    wrapped = steps % (2 * N_GEARS - 2)  # reflect at the lowest and highest gear
    return np.minimum(wrapped, 2 * N_GEARS - 2 - wrapped)


def draw_smooth_curve(n_points: int, seconds: float, rng: np.random.Generator) -> FloatArray:
    """Interpolate standard normal knots that are `seconds` apart."""
    positions = np.arange(n_points) * CONTROL_STEP_SECONDS / seconds
    knots = rng.normal(size=int(positions[-1]) + 2)
    return np.interp(positions, np.arange(len(knots)), knots)


def synthesize_harmonics(
    frequency: FloatArray, levels: FloatArray, gear: IntArray, rate: float, rng: np.random.Generator
) -> FloatArray:
    """Synthesize the harmonics of a varying `frequency`, at the levels of each gear."""
    orders = np.arange(1, levels.shape[1] + 1)
    max_frequency = np.zeros(N_GEARS)
    for gear_index in range(N_GEARS):
        max_frequency[gear_index] = frequency.max(where=gear == gear_index, initial=0)
    # Simulate the recorder's anti-aliasing filter.
    is_in_band = np.outer(max_frequency, orders) < min(MAX_HARMONIC_HZ, rate / 2)
    spectra = is_in_band * 10 ** (levels / 20) * np.exp(2j * np.pi * rng.random(len(orders)))
    cycles = fft.irfft(np.pad(spectra, [(0, 0), (1, 0)]), WAVETABLE_SAMPLES)
    phase = (np.cumsum(frequency) * (WAVETABLE_SAMPLES / rate)).astype(np.int64)
    return cycles[gear, phase % WAVETABLE_SAMPLES]


def apply_site_response(signal: FloatArray, rate: float, rng: np.random.Generator) -> FloatArray:
    """Filter by a smooth random response, as ground and air do."""
    size = fft.next_fast_len(len(signal), real=True)
    knots = np.linspace(0, MAX_HARMONIC_HZ, 6)
    gains = 10 ** (rng.normal(0, SITE_STD_DB, len(knots)) / 20)
    response = np.interp(fft.rfftfreq(size, 1 / rate), knots, gains)
    return fft.irfft(fft.rfft(signal, size) * response, size)[: len(signal)]


def draw_lowpass_noise(length: int, cutoff: float, rng: np.random.Generator) -> FloatArray:
    """Draw low-pass noise of unit power; `cutoff` is in cycles per sample."""
    size = fft.next_fast_len(length, real=True)
    frequencies = fft.rfftfreq(size)
    white = rng.standard_normal(2 * len(frequencies)).view(complex)
    spectrum = white / np.sqrt(cutoff**2 + frequencies**2)
    return normalize_power(fft.irfft(spectrum, size)[:length])


def normalize_power(signal: FloatArray) -> FloatArray:
    """Scale a signal to a mean square of one."""
    return signal / np.sqrt(np.mean(np.square(signal)))
