"""Sample sequences from a model, and state paths from their posterior."""

import numpy as np

from .._data.factors import stack_regressors
from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._parallel import Threads
from .._typing import Array, IntArray, ObjectArray
from ..emissions._point_masses import draw_values
from ..inference import _passes as passes
from ..inference._sampling import draw_path, extend_path
from .conditioning import History, Regressors, build_group_frames, encode_draws
from .fitted_model import FittedModel, iter_batches, predict_next_states
from .forecasting import check_output_size


def sample_sequence(
    fitted: FittedModel,
    n_frames: int,
    history: History | None,
    regressors: Regressors,
    rng: np.random.Generator,
) -> tuple[Array, IntArray]:
    """Draw one sequence and its states, from the start or after a `history`."""
    model, column_groups, reader = fitted
    covariates = stack_regressors(
        regressors, column_groups.covariates, column_groups.levels, (n_frames,)
    )
    if history is None:
        initial, last_frame = model.compute_startprobs(covariates[:1]), None
    else:
        initial = predict_next_states(model, history.state_probabilities, covariates[:1])
        last_frame = history.last_frames[0]
    if model.n_covariates:
        paths = [draw_path(initial[0], model.transmat, 1, rng)]
        for rows in iter_batches(n_frames - 1, model.n_states**2):
            matrices = model.compute_transmats(covariates[1:][rows])
            paths.append(extend_path(int(paths[-1][-1]), matrices, rng))
        states = np.concatenate(paths)
    else:
        states = draw_path(initial[0], model.transmat, n_frames, rng)
    group_blocks = {}
    for k in column_groups.sampling_order:
        frames = build_group_frames(fitted, k, regressors, last_frame, (n_frames,))
        draws = draw_values(model, k, states[:, None], frames[:, None], rng)[:, 0]
        group_blocks[k] = draws, frames[:, draws.shape[1] :]
        regressors = encode_draws(fitted, k, draws) | regressors
    blocks = [block for k in sorted(group_blocks) for block in group_blocks[k]]
    blocks.append(covariates)
    # An empty float block would convert counts to floats.
    return reader.restore([block for block in blocks if block.size]), states


def sample_state_paths(
    model: Model, sequences: Sequences, threads: Threads, n_draws: int, rng: np.random.Generator
) -> ObjectArray:
    """Draw (n_draws, n_frames) states for each sequence, from their posterior."""
    remedy = "Lower n_draws, or pass fewer sequences at once."
    check_output_size(sequences.n_frames * n_draws, "The paths", remedy)
    uniforms = rng.random((sequences.n_frames, n_draws))
    paths = sequences.split(passes.sample_paths(model, sequences, threads, uniforms))
    for i, sequence_paths in enumerate(paths):
        paths[i] = sequence_paths.T
    return paths
