"""A simulation of the behaviour paper's speech game."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from sklearn.utils import Bunch

from .._data.ragged import make_ragged_array
from .._data.seeds import resolve_seed
from .._extras import import_extra
from .._typing import FloatArray, IntArray, ObjectArray, RandomStateLike
from .._validation import check_integer, check_number

FRAME_RATE_HZ = 25.0
FEATURES = ("voice1", "voice2", "gaze1", "gaze2")
REGIONS = ("face", "left eye", "right eye", "mouth", "elsewhere")
FACE, LEFT, RIGHT, MOUTH, AWAY = range(5)

# For each cognitive state: its mean duration in seconds, and the fraction of the time
# for which the subject's and the interlocutor's voices are active.
STATES = frozendict(
    {
        "reading": (2.0, 0.0, 0.01),
        "preparing": (0.6, 0.02, 0.0),
        "speaking": (2.6, 0.97, 0.02),
        "waiting": (1.0, 0.0, 0.02),
        "listening": (2.6, 0.02, 0.97),
        "thinking": (0.8, 0.01, 0.01),
        "else": (1.8, 0.75, 0.75),
    }
)

# The percentage of fixations on each region, by the subject and by the interlocutor.
GAZE_PERCENTAGES = frozendict(
    {
        "reading": ((2, 1, 1, 1, 95), (70, 10, 12, 4, 4)),
        "preparing": ((60, 10, 15, 5, 10), (4, 8, 10, 75, 3)),
        "speaking": ((8, 14, 70, 4, 4), (10, 10, 15, 60, 5)),
        "waiting": ((10, 60, 18, 8, 4), (3, 3, 3, 3, 88)),
        "listening": ((6, 5, 9, 78, 2), (15, 30, 40, 5, 10)),
        "thinking": ((6, 5, 7, 4, 78), (5, 43, 45, 4, 3)),
        "else": ((30, 15, 15, 10, 30), (30, 15, 15, 10, 30)),
    }
)

# The subject's cognitive states during one sentence, in each of the two roles.
INSTRUCTOR = ("reading", "preparing", "speaking", "waiting", "listening", "thinking")
RESPONDENT = ("waiting", "listening", "thinking", "preparing", "speaking")
LAUGHTER_PROBABILITY = 0.12


class StateParameters(NamedTuple):
    """The parameters of one cognitive state, with one interlocutor."""

    seconds: float
    voice1: float
    voice2: float
    gaze1: FloatArray  # (n_regions,)
    gaze2: FloatArray  # (n_regions,)


class GroupParameters(NamedTuple):
    """A social group's deviation from the common parameters."""

    tempo: float  # a factor on every duration
    gaze1: int  # the region that the subject favours with this group
    gaze2: tuple[int, ...]  # the region that the group favours in each cognitive state


SOCIAL_GROUPS = frozendict(
    {
        "colleagues": GroupParameters(1.0, RIGHT, (RIGHT, MOUTH, RIGHT, AWAY, RIGHT, LEFT, FACE)),
        "friends": GroupParameters(0.9, LEFT, (LEFT, FACE, FACE, AWAY, LEFT, RIGHT, LEFT)),
        "students": GroupParameters(1.1, MOUTH, (FACE, RIGHT, MOUTH, MOUTH, AWAY, AWAY, AWAY)),
    }
)
FAVOURED_REGION_FRACTION = 0.3  # the fraction of fixations that go to the favoured region
GROUP_CONCENTRATION = 60.0  # the Dirichlet concentration of people around their group's mean

FIXATION_SECONDS = 0.3
VOICE_RUN_SECONDS = 0.12
LAG_STD_FRAMES = 1.0  # the lag between a change of state and of the observations
# Shapes of the gamma distributions of durations: larger is more regular.
STATE_GAMMA_SHAPE, RUN_GAMMA_SHAPE = 12.0, 3.0


def make_dyad_interactions(
    n_interlocutors: int = 10,
    *,
    n_interactions: int = 1,
    n_sentences: int = 10,
    noise: float = 0.04,
    as_frame: bool = False,
    return_X_y: bool = False,
    random_state: RandomStateLike = None,
) -> Bunch | tuple[ObjectArray, ObjectArray]:
    """Simulate the speech game of the behaviour paper (section 4).

    One subject plays with several interlocutors. As the instructor, the subject
    reads a sentence, says it, and rates the other's repetition; then the two swap
    roles. Each frame has the voice activity and the gaze of the subject (1) and of
    the interlocutor (2), and is labelled with the subject's cognitive state:
    "reading", "preparing", "speaking", "waiting", "listening", "thinking", or "else"
    (laughter and free talk). The paper's motor column is "gaze1", at index 2.

    Interlocutors are assigned in turn to three social groups, each with its own tempo
    and habits of gaze, which are the same for every `random_state`. Each person
    deviates slightly from their group. The numbers are invented, not fitted to data.

    Parameters
    ----------
    n_interlocutors : int, default=10
        The number of interlocutors.
    n_interactions : int, default=1
        The number of interactions with each interlocutor.
    n_sentences : int, default=10
        The number of sentences in each role. Ten take about three minutes in all.
    noise : float, default=0.04
        The probability that a sensor replaces a value by a random one.
    as_frame : bool, default=False
        Whether each interaction is a DataFrame with named columns. It needs pandas.
    return_X_y : bool, default=False
        Whether to return `(data, target)` instead of a Bunch.
    random_state : int, RandomState, Generator or None, default=None
        Pass an int for the same interactions on every call.

    Returns
    -------
    dyads : :class:`~sklearn.utils.Bunch`
        With n = `n_interlocutors * n_interactions`:

        data : object ndarray of shape (n,)
            Integers of shape (n_frames, 4) for each interaction. A voice is 0 or 1,
            and a gaze is an index into `gaze_regions`.
        target : object ndarray of shape (n,)
            Labels of shape (n_frames,) for each interaction.
        groups : ndarray of shape (n,)
            The interlocutor of each interaction, counted from 0.
        social_groups : ndarray of shape (n,)
            That interlocutor's group: "colleagues", "friends" or "students".
        feature_names : list of str
            "voice1", "voice2", "gaze1" and "gaze2".
        target_names : list of str
            The seven labels, in the task's order.
        gaze_regions : list of str
            "face", "left eye", "right eye", "mouth" and "elsewhere".
        syntax : list of (str, str)
            The pairs of different labels that may follow each other.
        frame_rate : float
            Frames per second: 25.

    Examples
    --------
    >>> from sklearn_seqhmm.datasets import make_dyad_interactions
    >>> dyads = make_dyad_interactions(4, random_state=0)
    >>> len(dyads.data), dyads.data[0].shape[1]
    (4, 4)
    >>> dyads.social_groups.tolist()
    ['colleagues', 'friends', 'students', 'colleagues']
    """
    check_integer("n_interlocutors", n_interlocutors, 1)
    check_integer("n_interactions", n_interactions, 1)
    check_integer("n_sentences", n_sentences, 1)
    check_number("noise", noise, 0, 1)
    rng = np.random.RandomState(None if random_state is None else resolve_seed(random_state))
    social_groups = np.resize(list(SOCIAL_GROUPS), n_interlocutors)

    data, target = [], []
    for social_group in social_groups:
        state_parameters = _draw_person(SOCIAL_GROUPS[social_group], rng)
        for _ in range(n_interactions):
            script = _draw_script(n_sentences, rng)
            frames, lengths = _draw_frames([state_parameters[label] for label in script], rng)
            random_values = rng.randint([2, 2, len(REGIONS), len(REGIONS)], size=frames.shape)
            data.append(np.where(rng.rand(*frames.shape) < noise, random_values, frames))
            target.append(np.repeat(script, lengths))
    if as_frame:
        pd = import_extra("pandas", "pandas")
        data = [pd.DataFrame(frames, columns=list(FEATURES)) for frames in data]
    if return_X_y:
        return make_ragged_array(data), make_ragged_array(target)
    return Bunch(
        data=make_ragged_array(data),
        target=make_ragged_array(target),
        groups=np.repeat(np.arange(n_interlocutors), n_interactions),
        social_groups=np.repeat(social_groups, n_interactions),
        feature_names=list(FEATURES),
        target_names=list(STATES),
        gaze_regions=list(REGIONS),
        syntax=_list_label_pairs(),
        frame_rate=FRAME_RATE_HZ,
    )


def _list_label_pairs() -> list[tuple[str, str]]:
    """List the pairs of labels that `_draw_script` can make adjacent."""
    scripts = [(*role, *role, "else", *role) for role in (INSTRUCTOR, RESPONDENT)]
    return list(dict.fromkeys(pair for script in scripts for pair in pairwise(script)))


def _draw_script(n_sentences: int, rng: np.random.RandomState) -> list[str]:
    """Draw the cognitive states of a game, with free talk around each role."""
    script = ["else"]
    for role in (INSTRUCTOR, RESPONDENT):
        for sentence in range(1, n_sentences + 1):
            script += role
            if sentence == n_sentences or rng.rand() < LAUGHTER_PROBABILITY:
                script.append("else")
    return script


def _draw_person(group: GroupParameters, rng: np.random.RandomState) -> dict[str, StateParameters]:
    """Draw the parameters of each cognitive state for one member of a group."""

    def draw_gaze(percentages: tuple[int, ...], favoured_region: int) -> FloatArray:
        mean = (1 - FAVOURED_REGION_FRACTION) * np.array(percentages) / 100
        mean[favoured_region] += FAVOURED_REGION_FRACTION
        return rng.dirichlet(GROUP_CONCENTRATION * mean)

    tempo = group.tempo * rng.lognormal(sigma=0.04)
    state_parameters = {}
    for label, favoured_region in zip(STATES, group.gaze2, strict=True):
        seconds, voice1, voice2 = STATES[label]
        # While reading, the subject looks at the text with any interlocutor.
        gaze1 = draw_gaze(GAZE_PERCENTAGES[label][0], AWAY if label == "reading" else group.gaze1)
        gaze2 = draw_gaze(GAZE_PERCENTAGES[label][1], favoured_region)
        state_parameters[label] = StateParameters(seconds * tempo, voice1, voice2, gaze1, gaze2)
    return state_parameters


def _draw_frames(
    script: list[StateParameters], rng: np.random.RandomState
) -> tuple[IntArray, IntArray]:
    """Draw the frames (n_frames, 4) of a script, and the length of each activity."""
    seconds, voice1, voice2, gaze1, gaze2 = map(np.array, zip(*script, strict=True))
    lengths = _draw_lengths(seconds, STATE_GAMMA_SHAPE, rng)
    columns = [
        _draw_runs(np.column_stack([1 - voice, voice]), lengths, VOICE_RUN_SECONDS, rng)
        for voice in (voice1, voice2)
    ] + [_draw_runs(gaze, lengths, FIXATION_SECONDS, rng) for gaze in (gaze1, gaze2)]
    return np.column_stack(columns), lengths


def _draw_lengths(seconds: FloatArray, gamma_shape: float, rng: np.random.RandomState) -> IntArray:
    """Draw lengths in frames from gamma distributions with the given means."""
    frames = rng.gamma(gamma_shape, seconds * FRAME_RATE_HZ / gamma_shape)
    return np.maximum(np.rint(frames), 2).astype(int)


def _draw_runs(
    fractions: FloatArray, lengths: IntArray, seconds: float, rng: np.random.RandomState
) -> IntArray:
    """Draw one column as runs of a value, by the `fractions` of each activity."""
    n_frames = lengths.sum()
    lags = np.rint(rng.normal(0, LAG_STD_FRAMES, len(lengths) - 1)).astype(int)
    changes = np.sort(np.clip(np.cumsum(lengths)[:-1] + lags, 1, n_frames - 1))
    # A run ends after its drawn length, or when the activity changes.
    ends = np.cumsum(_draw_lengths(np.full(n_frames // 2, seconds), RUN_GAMMA_SHAPE, rng))
    starts = np.unique(np.concatenate([[0], changes, ends[ends < n_frames]]))
    cumulative = fractions.cumsum(axis=1)[np.searchsorted(changes, starts, side="right")]
    values = (rng.rand(len(starts), 1) > cumulative[:, :-1]).sum(axis=1)
    return np.repeat(values, np.diff(starts, append=n_frames))
