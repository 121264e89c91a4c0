"""Random draws from tables of probabilities."""

import numpy as np

from .._kernels.recursions.sampling import sample_path
from .._typing import FloatArray, IntArray
from ._arcs import Arcs


def draw_columns(table: FloatArray, rows: IntArray, rng: np.random.Generator) -> IntArray:
    """Draw a column for each of the given rows of a table of probabilities."""
    n_rows, n_columns = table.shape
    if n_columns == 1:
        return np.zeros(len(rows), np.intp)
    # Row i covers (i, i + 1], so that one binary search covers all the rows.
    bounds = np.cumsum(table, axis=1)
    bounds = bounds / bounds[:, -1:] + np.arange(n_rows)[:, None]
    indices = np.searchsorted(bounds.ravel(), rows + rng.random(len(rows)), side="right")
    return np.minimum(indices - rows * n_columns, n_columns - 1)


def draw_path(
    startprob: FloatArray, transmat: np.ndarray | Arcs, n_frames: int, rng: np.random.Generator
) -> IntArray:
    """Draw the states of a Markov chain; `transmat` is an array or `Arcs`."""
    first = draw_columns(startprob[None], np.zeros(1, np.intp), rng)
    if not isinstance(transmat, Arcs):
        transmat = Arcs.from_matrix(transmat)
    later_states = sample_path(transmat.T, first[0], rng.random((n_frames - 1, 2)))
    return np.concatenate([first, later_states])


def draw_paths(
    first: FloatArray, matrices: FloatArray, n_draws: int, rng: np.random.Generator
) -> IntArray:
    """Draw (n_frames, n_draws) states, given the matrices into all later frames."""
    paths = np.empty((1 + len(matrices), n_draws), np.intp)
    paths[0] = draw_columns(first[None], np.zeros(n_draws, np.intp), rng)
    for t, matrix in enumerate(matrices):
        paths[t + 1] = draw_columns(matrix, paths[t], rng)
    return paths


def extend_path(state: int, matrices: FloatArray, rng: np.random.Generator) -> IntArray:
    """Draw the states after `state`, given the transition matrix into each frame."""
    bounds = np.cumsum(matrices, axis=2)
    points = rng.random((len(matrices), 1, 1)) * bounds[..., -1:]
    path = []
    for successors in (bounds[..., :-1] <= points).sum(axis=2).tolist():
        path.append(state := successors[state])
    return np.array(path, np.intp)
