"""Resolve the training parameters of an `HMM`, and report diagnostics after a fit."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

from .._data.sequences import Layout
from .._model.model import Model
from .._training.column_groups import ColumnGroups
from .._training.em.loop import TrainingResult
from .._training.em.trainer import call_emissions
from .._training.jobs import Job
from .._validation import check_option
from .._warnings import warn_user
from ..emissions import Gaussian

# The fitted parameters here and in hmmlearn, whose users assign them before `fit`.
PARAMETER_ATTRIBUTES = {
    "startprob_",
    "transmat_",
    "means_",
    "covariances_",
    "covars_",
    "weights_",
    "emissions_",
    "emissionprob_",
}


def check_no_assigned_parameters(estimator: object) -> None:
    """Raise if an unfitted estimator has parameter attributes, which `fit` ignores."""
    if "n_features_in_" in vars(estimator):
        return
    if assigned := sorted(vars(estimator).keys() & PARAMETER_ATTRIBUTES):
        name = type(estimator).__name__
        raise ValueError(
            f"{', '.join(assigned)} cannot be set on an unfitted {name}. Make a model "
            f"with {name}.from_parameters; to continue training, pass it as init."
        )


def resolve_column_groups(
    emissions: Any, covariates: Any, layout: Layout, init_groups: ColumnGroups | None
) -> ColumnGroups:
    """Return the families and their columns, which must match any `init_groups`."""
    if emissions is None and init_groups:
        if covariates is None:
            return init_groups
        emissions = {group.key: group.family for group in init_groups}
    emissions = Gaussian() if emissions is None else emissions
    column_groups = ColumnGroups.parse(emissions, layout, covariates)
    if not init_groups:
        return column_groups
    init_covariates = list(dict.fromkeys(init_groups.covariates))
    if init_covariates and column_groups.covariates != init_covariates:
        raise ValueError(f"init has other transition_covariates than {covariates!r}.")
    if column_groups.family_signatures != init_groups.family_signatures:
        raise ValueError(
            f"init has other families or columns than emissions={emissions!r}: "
            f"{[group.family for group in init_groups]}."
        )
    return column_groups


def resolve_fixed(
    fixed: Collection[str], aliases: Mapping[str, str], model: Model
) -> frozenset[str]:
    """Translate `fixed` to the parameter names of `model`, expanding "emissions"."""
    names = [fixed] if isinstance(fixed, str) else list(fixed or ())
    if "emissions" in names:
        names += list(model.count_parameters())[2:]  # after startprob and transmat
    return frozenset(aliases.get(name, name) for name in names)


def validate_fixed(
    fixed: Collection[str], aliases: Mapping[str, str], init: Model | None
) -> frozenset[str]:
    """Resolve `fixed`, and check that each name is a parameter of `init`."""
    if not fixed:
        return frozenset()
    if init is None:
        raise ValueError(
            f"fixed={fixed!r} requires initial parameter values, but init='auto': "
            "pass a fitted model as init."
        )
    names = resolve_fixed(fixed, aliases, init)
    options = [*init.count_parameters(), "emissions"]
    for name in names:
        check_option("Each name in fixed", name, options)
    return names


def warn_of_emission_diagnostics(
    result: TrainingResult, job: Job, labels: Sequence[Hashable]
) -> None:
    """Issue each distribution's diagnostic warning, naming the column concerned."""
    diagnostics = call_emissions(
        "detect_misspecification", result, job.priors, lambda: job.build_subsample_trainer().frames
    )
    for k, diagnostic in enumerate(diagnostics):
        if diagnostic:
            column, template = diagnostic
            label = labels[result.model.columns[k].start + column]
            warn_user(template.format(f"column {label!r}"))
