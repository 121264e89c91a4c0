"""The base of the HMMs that expose one family's parameters as their own."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from .._data.sequences import Layout
from .._model.model import Model
from .._training.column_groups import ColumnGroup, ColumnGroups
from ..emissions._base import Distribution, Family
from ..transitions._topology import validate_chain
from .attributes import store_shared_parameters
from .hmm import HMM
from .known_parameters import merge_sizes


class Preset(HMM):
    """An HMM whose subclass derives `emissions` from its own parameters."""

    transition_covariates = None
    # The estimator's fitted attributes, mapped to their names in the family.
    _family_attributes: ClassVar[dict[str, str]]

    @property
    def emissions_(self) -> Family:  # type: ignore[override]
        """The fitted family, which shares its arrays with this model."""
        self._check_fitted()
        family, state = self.emissions, vars(self)
        for name, family_name in self._family_attributes.items():
            if name in state:
                setattr(family, family_name, state[name])
        return family

    def _build_column_groups(self, layout: Layout | None = None) -> ColumnGroups:
        return ColumnGroups([ColumnGroup(None, self.emissions_, list(range(self.n_features_in_)))])

    def _store_model(self, model: Model, column_groups: ColumnGroups) -> None:
        store_shared_parameters(self, model, column_groups)
        family = self.emissions
        family._set_fitted_attributes(model.emissions[0])
        for name, family_name in self._family_attributes.items():
            if hasattr(family, family_name):
                setattr(self, name, getattr(family, family_name))

    @classmethod
    def _from_distribution(
        cls,
        startprob: ArrayLike,
        transmat: ArrayLike,
        distribution: Distribution,
        params: dict[str, Any],
        **sizes: object,
    ) -> Self:
        """Make a fitted estimator from one distribution of all the columns."""
        model = Model(*validate_chain(startprob, transmat), (distribution,))
        estimator = cls(**merge_sizes(params, n_states=model.n_states, **sizes))
        layout = Layout(distribution.n_features)
        return estimator._store_known_model(
            model, ColumnGroups.parse(estimator.emissions, layout), layout
        )
