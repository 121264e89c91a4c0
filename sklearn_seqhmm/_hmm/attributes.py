"""Convert between the fitted attributes of an `HMM` and a `Model`."""

from collections.abc import Hashable, Mapping

import numpy as np

from .._analysis.fitted_model import FittedModel
from .._base import SequenceEstimator
from .._data.categories import CategoryEncoder
from .._data.factors import count_indicators
from .._data.readers import EncodingReader, Reader
from .._data.sequences import Layout
from .._model.model import Model
from .._model.outliers import export_outlier_density, import_outlier_density
from .._training.column_groups import ColumnGroups
from .._training.em.loop import TrainingResult
from .._training.protection import export_point_masses, import_point_masses
from .._training.training_set import is_single_numeric_group
from .._validation import check_distribution, make_attribute_error
from ..emissions._base import Distribution, Family
from ..emissions._point_masses import PointMasses
from ..transitions._logits import Logits
from ..transitions._stationary import Stationary


def store_shared_parameters(
    hmm: SequenceEstimator, model: Model, column_groups: ColumnGroups
) -> None:
    """Set the attributes that belong to no family: transitions and point masses."""
    hmm.startprob_, hmm.transmat_ = model.startprob.copy(), model.transmat.copy()
    hmm.is_stationary_ = model.is_stationary
    labels = column_groups.get_labels(Layout.from_estimator(hmm)) if model.point_masses else ()
    hmm.point_masses_ = export_point_masses(model, labels)
    if column_groups.covariates:
        columns = list(dict.fromkeys(column_groups.covariates))
        hmm.covariate_features_ = np.array(columns, np.intp)
        hmm.covariate_categories_ = column_groups.get_levels(columns)
        hmm.transition_coef_ = model.transition_model.coef


def store_training_summary(
    hmm: SequenceEstimator,
    result: TrainingResult,
    column_groups: ColumnGroups,
    fixed: frozenset[str],
) -> None:
    """Set the attributes that describe the convergence and the training data."""
    outliers = result.model.outliers
    hmm.outlier_density_ = export_outlier_density(outliers)
    hmm.n_outliers_ = outliers.outlier_count if outliers else 0
    hmm.history_ = np.array(result.history)
    hmm.n_iter_ = len(result.history)
    hmm.converged_ = bool(result.converged)
    hmm.log_likelihood_ = float(result.log_likelihood)
    hmm.implied_transitions_ = result.implied_transitions
    hmm.n_aliased_parameters_ = 0
    if result.statistics and column_groups.has_regressors:
        hmm.n_aliased_parameters_ = result.model.count_aliased_parameters(result.statistics, fixed)


def export_emissions(
    model: Model, column_groups: ColumnGroups, emissions: object
) -> Family | dict[Hashable, Family]:
    """Return the value of `emissions_`; a dict has the key order of `emissions`."""
    families = dict(column_groups.iter_fitted_families(model.families))
    if column_groups[0].key is None:
        return families[None]
    keys = emissions if isinstance(emissions, dict) else {}
    return {key: families[key] for key in keys if key in families} | families


def get_fitted_model(hmm: SequenceEstimator) -> FittedModel:
    """Return the record that `_analysis` takes, or raise `NotFittedError`."""
    hmm._check_fitted()
    return FittedModel(hmm._build_model(), hmm._build_column_groups(), hmm._build_reader())


def build_model(hmm: SequenceEstimator, aliases: Mapping[str, str]) -> Model:
    """Build a model from the attributes, validating them: the user may edit them."""
    startprob, transmat = np.asarray(hmm.startprob_), np.asarray(hmm.transmat_)
    check_distribution("startprob_", startprob, startprob.ndim == 1)
    n_states = len(startprob)
    check_distribution("transmat_", transmat, transmat.shape == (n_states, n_states))
    emissions, labels = hmm._get_distributions()
    for distribution in emissions:
        if distribution.n_emissions != n_states:
            preset_names = {name: alias for alias, name in aliases.items()}
            name = preset_names.get(distribution.names[0], distribution.names[0])
            raise make_attribute_error(f"{name}_", "a row for each state")
    transition_model: Logits | Stationary | None = None
    if "covariate_features_" in vars(hmm):
        n_covariates = sum(map(count_indicators, hmm.covariate_categories_))
        shape = n_states, n_states, 1 + n_covariates
        transition_model = Logits.from_coef(hmm.transition_coef_, shape, hmm.is_stationary_)
    elif hmm.is_stationary_:
        transition_model = Stationary()
    if hmm.point_masses_:
        emissions += (
            build_point_masses(hmm, hmm._build_column_groups(), Layout.from_estimator(hmm)),
        )
    outliers = import_outlier_density(hmm.outlier_density_)
    return Model(startprob, transmat, emissions, None, labels, transition_model, None, outliers)


def build_column_groups(hmm: SequenceEstimator, layout: Layout | None) -> ColumnGroups:
    """Return the fitted families, and their columns in `layout` or the fitted one."""
    fitted_layout = Layout.from_estimator(hmm)
    indices = vars(hmm).get("covariate_features_", ())
    covariates = list(map(fitted_layout.get_label, indices))
    levels = hmm.covariate_categories_ if covariates else ()
    return ColumnGroups.parse_fitted(hmm.emissions_, layout or fitted_layout, covariates, levels)


def build_point_masses(
    hmm: SequenceEstimator, column_groups: ColumnGroups, layout: Layout
) -> PointMasses | None:
    """Return the fitted point masses, for frames of `column_groups` and `layout`."""
    if not hmm.point_masses_:
        return None
    if not Layout.from_estimator(hmm).names:  # the records identify their columns by index
        layout = layout._replace(names=None)
    return import_point_masses(hmm.point_masses_, column_groups.get_column_roles(), layout)


def build_reader(hmm: SequenceEstimator, column_groups: ColumnGroups) -> Reader:
    """Return the reader that converts input sequences to the model's frames."""
    if is_single_numeric_group(column_groups):
        return Reader(Layout.from_estimator(hmm))
    encoder = CategoryEncoder.from_estimator(
        hmm,
        column_groups.columns,
        column_groups.get_categories(),
        column_groups.lags,
        len(column_groups.covariates),
        column_groups.indicators,
    )
    return EncodingReader(encoder)


def get_distributions(column_groups: ColumnGroups) -> tuple[Distribution, ...]:
    """Return the distribution of each column group's fitted family."""
    return tuple([group.family._build_distribution() for group in column_groups])
