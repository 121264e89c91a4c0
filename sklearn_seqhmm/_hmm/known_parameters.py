"""Build and validate the model of `from_parameters`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._data.columns import to_column_list
from .._data.sequences import Layout
from .._model.model import Model
from .._training.column_groups import ColumnGroups, to_family
from .._training.training_set import restrict_to_topology
from ..transitions._logits import Logits
from ..transitions._stationary import Stationary, check_irreducible
from ..transitions._topology import validate_chain
from .attributes import get_distributions


def build_known_model(
    startprob: Any,
    transmat: Any,
    emissions: Any,
    transition_coef: ArrayLike | None,
    params: dict[str, Any],
) -> tuple[Model, ColumnGroups, Layout]:
    """Convert the arguments of `HMM.from_parameters` to a model and its columns."""
    covariates = params.get("transition_covariates")
    layout = _infer_layout(emissions, covariates)
    column_groups = ColumnGroups.parse_fitted(emissions, layout, covariates)
    logits = None
    if column_groups.covariates or transition_coef is not None:
        if transmat is not None or not column_groups.covariates:
            raise ValueError(
                "transition_coef and transition_covariates go together, and replace "
                "transmat, which must be None."
            )
        n_states = np.size(startprob)
        shape = n_states, n_states, 1 + len(column_groups.covariates)
        logits = Logits.from_coef(transition_coef, shape, params.get("start") == "stationary")
        transmat = logits.compute_probabilities(startprob, None)[1]
    startprob, transmat = validate_chain(startprob, transmat)
    distributions = get_distributions(column_groups)
    model = Model(startprob, transmat, distributions, transition_model=logits)
    return model, column_groups, layout


def merge_sizes(params: dict[str, Any], **sizes: object) -> dict[str, Any]:
    """Add the `sizes` that the arrays imply to the constructor's `params`."""
    for name, size in sizes.items():
        if params.get(name, size) != size:
            raise ValueError(
                f"The parameter arrays have {name}={size!r}, but "
                f"{name}={params[name]!r} was passed."
            )
    return params | sizes


def validate_known_model(
    model: Model, column_groups: ColumnGroups, topology: Any, start: str
) -> Model:
    """Check the topology and the emission shapes, and apply ``start="stationary"``."""
    if restrict_to_topology(model, topology) is not model:
        raise ValueError(
            "startprob or transmat has a nonzero probability that the topology forbids."
        )
    if start == "stationary":
        check_irreducible(model.transmat > 0)
        model = model.replace_transition_model(model.transition_model or Stationary())
    for group, distribution in zip(column_groups, model.emissions, strict=True):
        n_states, n_columns = distribution.n_emissions, distribution.n_outputs
        if (n_states, n_columns) != (model.n_states, len(group.columns)):
            raise ValueError(
                f"{group.family!r} is for {n_states} states and {n_columns} columns, "
                f"but must be for {model.n_states} and {len(group.columns)}."
            )
    return model


def _infer_layout(emissions: Any, covariates: Any) -> Layout:
    """Return the columns that the fitted families and the covariates imply."""
    is_dict = isinstance(emissions, dict)
    regressors = to_column_list(covariates)
    for family in map(to_family, emissions.values() if is_dict else [emissions]):
        if not family._is_fitted():
            raise ValueError(
                f"{family!r} in emissions has no values for its parameters; construct "
                "it with its from_parameters."
            )
        regressors = [*to_column_list(family._get_regressors()[0]), *regressors]
    if not is_dict:
        return Layout(emissions._build_distribution().n_outputs + len(set(regressors)))
    keys = [c for key in emissions for c in (key if isinstance(key, tuple) else [key])]
    keys = list(dict.fromkeys(keys + regressors))
    if all(isinstance(key, int | np.integer) for key in keys):
        return Layout(int(max(keys, default=0)) + 1)
    return Layout(len(keys), keys)
