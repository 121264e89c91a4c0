"""Nested parameters and pickling for an `emissions` dict."""

from collections.abc import Hashable
from typing import Any, Self

from sklearn.base import clone

from .._base import SequenceEstimator

PARAMETER_PREFIX = "emissions__"


class FamilyParametersMixin(SequenceEstimator):
    """Exposes ``emissions__<column>``, and ``emissions__<column>__<parameter>``."""

    def _get_emission_keys(self) -> dict[str, Hashable]:
        """Map each ``emissions__<column>`` parameter name to its key in the dict."""
        emissions = vars(self).get("emissions")
        return {
            PARAMETER_PREFIX + "+".join(map(str, key if isinstance(key, tuple) else [key])): key
            for key in (emissions if isinstance(emissions, dict) else ())
        }

    def __getstate__(self) -> dict[str, Any]:
        # skops cannot save a dict whose keys are tuples.
        state = super().__getstate__()
        names = [n for n in ("emissions", "emissions_") if isinstance(state.get(n), dict)]
        state["_pairs"] = {name: list(state.pop(name).items()) for name in names}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        dicts = {name: dict(pairs) for name, pairs in state.get("_pairs", {}).items()}
        super().__setstate__({k: v for k, v in state.items() if k != "_pairs"} | dicts)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters of this estimator.

        Parameters
        ----------
        deep : bool, default=True
            Whether to include those of the families, and of other nested estimators.

        Returns
        -------
        dict
            The parameters by name.
        """
        params = super().get_params(deep)
        if deep:
            for name, key in self._get_emission_keys().items():
                params[name] = family = params["emissions"][key]
                nested = family.get_params() if hasattr(family, "get_params") else {}
                params |= {f"{name}__{suffix}": value for suffix, value in nested.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set the parameters of this estimator.

        Parameters
        ----------
        **params
            The parameters by name. A dict of emissions is replaced, not mutated.

        Returns
        -------
        self
            This estimator.
        """
        if "emissions" in params:
            super().set_params(emissions=params.pop("emissions"))
        # The longest name is matched first, since a column name may contain "__".
        keys = self._get_emission_keys()
        for name in sorted(keys, key=len, reverse=True):
            key = keys[name]
            nested_names = [param for param in params if param.startswith(f"{name}__")]
            if nested_names or name in params:
                family = params.pop(name, self.emissions[key])
                if nested_names:
                    nested = {param[len(name) + 2 :]: params.pop(param) for param in nested_names}
                    family = clone(family).set_params(**nested)
                self.emissions: Any = self.emissions | {key: family}
        emissions = vars(self).get("emissions")
        for name in params:
            if name.startswith(PARAMETER_PREFIX) and not hasattr(emissions, "set_params"):
                raise ValueError(
                    f"Invalid parameter {name!r}: emissions is {emissions!r}, which "
                    "has no such family."
                )
        return super().set_params(**params)
