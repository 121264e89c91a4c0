"""Standard errors from the observed information.

By Fisher's identity, the gradient of the log-likelihood is the expected gradient of the
complete-data log-likelihood, which one E-step gives. Central differences of that
gradient give the Hessian.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
lazy from scipy import special

from .._extras import import_extra
from .._model.model import Model
from .._model.statistics import Statistics
from .._parallel import Threads
from .._training.training_set import TrainingSet
from .._typing import BoolArray, FloatArray
from .._warnings import warn_user
from ..emissions._base import ParameterBlock
from ..inference import _passes as passes
from ..transitions._stationary import compute_start_gradient, solve_stationary
from .fitted_model import FittedModel
from .parameters import MIN_EXPECTED_COUNT, ParameterRows

MAX_PARAMETERS = 2000  # each costs two E-steps
RELATIVE_STEP = 1e-5  # of a parameter's scale: near the cube root of machine epsilon
MIN_INFORMATION = 1e-6  # on that scale; less is rounding error
MIN_EIGENVALUE = 1e-9  # of the information with a unit diagonal; less is singular
MAX_SQUARED_LOADING = 0.01  # of an identified parameter on the singular directions
MIN_PROBABILITY = 1e-300  # avoids 0 / 0 in the gradient at a structural zero


def summarize_parameters(
    fitted: FittedModel,
    data: TrainingSet,
    fixed: frozenset[str],
    threads: Threads,
    confidence: float,
) -> Any:
    """Return the pandas DataFrame of `HMM.summary`."""
    model, pd = fitted.model, import_extra("pandas", "pandas")
    priors = data.build_job(data.weights.nonzero()[0], model).priors.emissions
    emission_blocks, group_names = _build_emission_blocks(fitted, priors)

    def compute_statistics(model: Model) -> Statistics:
        return passes.run_e_step(model, data.sequences, data.weights, threads)

    if not np.isfinite((statistics := compute_statistics(model)).log_likelihood):
        raise ValueError("X is impossible under this model, so it has no summary.")
    blocks = _build_transition_blocks(fitted, data, statistics) + emission_blocks
    if "transmat" in fixed:
        fixed |= {"transition_coef"}
    block_data = zip(blocks, _get_arrays(model), _compute_gradients(model, statistics), strict=True)
    parts = [
        ParameterRows.from_block(block, array, gradient, block.name in fixed)
        for block, array, gradient in block_data
    ]
    ends = np.cumsum([len(part.pivots) for part in parts])
    if ends[-1] > MAX_PARAMETERS:
        raise ValueError(
            f"This model has {ends[-1]:,} free parameters, and summary takes at most "
            f"{MAX_PARAMETERS:,}."
        )

    def compute_gradients_at(arrays: list[FloatArray]) -> list[FloatArray]:
        perturbed = _replace_arrays(model, arrays)
        return _compute_gradients(perturbed, compute_statistics(perturbed))

    basis = _build_centred_basis(parts)
    information = _compute_information(parts, basis, compute_gradients_at)
    covariance, is_identified = _invert_information(information)
    covariance = basis @ covariance @ basis.T
    is_identified = ~((basis != 0) @ ~is_identified)
    if not is_identified.all():
        warn_user(
            "Some parameters get no standard error, since the likelihood of X is flat "
            "or not at a maximum in them. Pass the sequences on which the model was "
            "fitted, let the fit converge, or use fewer states or inputs."
        )
    z, tables, names = -special.ndtri((1 - confidence) / 2), [], []
    for part, end, group_name in zip(parts, ends, [None, None, *group_names], strict=True):
        span = slice(end - len(part.pivots), end)
        tables.append(part.build_table(covariance[span, span], is_identified[span], z))
        names += part.format_names(group_name)
    columns = ["estimate", "std_error", "lower", "upper"]
    return pd.DataFrame(np.vstack(tables), pd.Index(names, name="parameter"), columns)


def _build_emission_blocks(
    fitted: FittedModel, priors: Sequence[object]
) -> tuple[list[ParameterBlock], list[str | None]]:
    """Describe the emission arrays, and name their groups if there are several."""
    model, column_groups, reader = fitted
    labels = column_groups.get_labels(reader.layout)
    blocks: list[ParameterBlock] = []
    group_names: list[str | None] = []
    for group, distribution, columns, prior in zip(
        column_groups, model.families, model.columns, priors, strict=False
    ):
        group_blocks = distribution.describe_parameters(prior, labels[columns])
        name = "+".join(map(str, labels[columns][: len(group.columns)]))
        blocks += group_blocks
        group_names += [name if len(column_groups) > 1 else None] * len(group_blocks)
    if model.point_masses:
        point_mass_blocks = model.point_masses.describe_parameters(None, labels)
        blocks += point_mass_blocks
        group_names += [None] * len(point_mass_blocks)
    return blocks, group_names


def _build_transition_blocks(
    fitted: FittedModel, data: TrainingSet, statistics: Statistics
) -> list[ParameterBlock]:
    """Describe `startprob`, and `transmat` or the transition coefficients."""
    model = fitted.model
    start = ParameterBlock("startprob", (None,), 0, 1, sums_to_one=True)
    # The maximum likelihood has at most one nonzero start probability per sequence.
    n_sequences = np.count_nonzero(data.weights)
    is_on_bound = bool(n_sequences < np.count_nonzero(model.startprob))
    start = start._replace(is_free=not model.is_stationary, on_bound=is_on_bound)
    if not model.n_covariates:
        return [start, ParameterBlock("transmat", (None, None), 0, 1, sums_to_one=True)]
    covariates = np.concatenate(
        list(map(fitted.get_covariates, data.sequences.arrays)), dtype=float
    )
    standard_deviations = np.append(1, covariates.std(axis=0))
    is_constant = np.append(False, np.ptp(covariates, axis=0) == 0)
    is_rare = statistics.transitions < MIN_EXPECTED_COUNT
    logits = ParameterBlock(
        "transition_coef",
        (None, None, ["intercept", *data.labels[-model.n_covariates :]]),
        unit=1 / np.where(is_constant, 1, standard_deviations),
        is_free=model.transition_model.is_free[..., None],
        on_bound=is_rare[..., None] | is_constant,
        regressor_means=np.append(0, covariates.mean(axis=0)),
        includes_intercept=True,
    )
    return [start, logits]


def _get_arrays(model: Model) -> list[FloatArray]:
    """Return the arrays of the start, the transitions and the emissions."""
    transitions = model.transition_model.coef if model.n_covariates else model.transmat
    return [model.startprob, transitions, *(a for d in model.emissions for a in d.arrays)]


def _replace_arrays(model: Model, arrays: list[FloatArray]) -> Model:
    """Return `model` with other arrays, in the order of `_get_arrays`."""
    (start, transitions), remaining = arrays[:2], iter(arrays[2:])
    emissions = [d.replace_arrays(*[next(remaining) for _ in d.arrays]) for d in model.emissions]
    model = model._replace(startprob=start, emissions=tuple(emissions))
    if model.n_covariates:
        return model.replace_transition_model(model.transition_model.replace_coef(transitions))
    return model.replace_transitions(
        solve_stationary(transitions) if model.is_stationary else start, transitions
    )


def _compute_gradients(model: Model, statistics: Statistics) -> list[FloatArray]:
    """Return the gradient of the log-likelihood for each array of `_get_arrays`.

    For probabilities, it is valid only along changes that preserve each row's sum.
    """
    if model.n_covariates:
        transitions = model.transition_model.compute_gradient(statistics)
    else:
        counts = statistics.transitions
        if model.is_stationary:
            counts = counts + compute_start_gradient(model.transmat, statistics.starts)
        transitions = counts / np.maximum(model.transmat, MIN_PROBABILITY)
    gradients = [statistics.starts / np.maximum(model.startprob, MIN_PROBABILITY), transitions]
    emission_statistics = statistics.emissions
    if model.point_masses:
        emission_statistics = model.point_masses.impute_censored_values(model, emission_statistics)
    for distribution, moments in zip(model.emissions, emission_statistics, strict=True):
        gradients += distribution.compute_gradient(moments)
    return gradients


def _build_centred_basis(parts: list[ParameterRows]) -> FloatArray:
    """Return a matrix whose columns are scaled steps along the free directions.

    A step in a slope moves its intercept by minus the regressor's mean, which leaves
    the prediction at that mean unchanged. Otherwise a regressor far from zero would
    make the two nearly collinear.
    """
    scales = np.concatenate([part.scales for part in parts])
    basis = np.eye(len(scales))
    offsets = np.cumsum([0, *(len(part.pivots) for part in parts)])
    for k, part in enumerate(parts):
        if (means := part.block.regressor_means) is None:
            continue
        intercept_index = k if part.block.includes_intercept else k - 1
        intercepts = parts[intercept_index]
        rows = slice(offsets[intercept_index], offsets[intercept_index + 1])
        for j in range(len(part.pivots)):
            shift = np.zeros(intercepts.array.shape)
            shift.reshape(*part.array.shape[:-1], -1)[..., 0] = -part.build_direction(j) @ means
            basis[rows, offsets[k] + j] += shift.flat[intercepts.pivots]
    return basis * scales


def _compute_information(
    parts: list[ParameterRows],
    basis: FloatArray,
    compute_gradients_at: Callable[[list[FloatArray]], list[FloatArray]],
) -> FloatArray:
    """Return the negative Hessian, in the coordinates of the columns of `basis`."""
    boundaries = np.cumsum([len(part.pivots) for part in parts])[:-1]
    values = abs(np.concatenate([part.array.flat[part.pivots] for part in parts]))
    scales = basis.diagonal()
    # Each step is rounded so that value + step is exactly representable.
    steps = np.maximum((values + RELATIVE_STEP * scales) - values, np.spacing(values)) / scales

    def compute_gradient(coordinates: FloatArray) -> FloatArray:
        offsets = zip(parts, np.split(coordinates, boundaries), strict=True)
        arrays = [part.apply_step(offset) for part, offset in offsets]
        gradients = zip(parts, compute_gradients_at(arrays), strict=True)
        return np.concatenate([part.project_gradient(g) for part, g in gradients])

    information = np.empty(basis.shape)
    for row, column, step in zip(information, basis.T, steps, strict=True):
        row[:] = compute_gradient(-step * column) - compute_gradient(step * column)
    information = information @ basis / (2 * steps[:, None])
    return (information + information.T) / 2


def _invert_information(information: FloatArray) -> tuple[FloatArray, BoolArray]:
    """Return the pseudo-inverse, and a mask of the identified parameters."""
    is_identified = information.diagonal() > MIN_INFORMATION
    submatrix = np.ix_(is_identified, is_identified)
    scales = np.sqrt(information.diagonal()[is_identified])
    values, vectors = np.linalg.eigh(information[submatrix] / np.outer(scales, scales))
    is_singular = values < MIN_EIGENVALUE
    factor = vectors[:, ~is_singular] / np.sqrt(values[~is_singular]) / scales[:, None]
    covariance = np.zeros_like(information)
    covariance[submatrix] = factor @ factor.T
    loadings = (vectors**2) @ is_singular
    is_identified[np.flatnonzero(is_identified)] = loadings < MAX_SQUARED_LOADING
    return covariance, is_identified
