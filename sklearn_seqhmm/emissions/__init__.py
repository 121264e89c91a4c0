"""Emission families: the distribution of a frame's columns given the state."""

from ._categorical import Categorical
from ._custom import Custom
from ._gamma import Gamma
from ._gaussian.family import Gaussian
from ._multinomial import Multinomial
from ._negative_binomial import NegativeBinomial
from ._poisson import Poisson
from ._regression.family import Regression
from ._student import StudentT
from ._von_mises import VonMises

__all__ = [
    "Categorical",
    "Custom",
    "Gamma",
    "Gaussian",
    "Multinomial",
    "NegativeBinomial",
    "Poisson",
    "Regression",
    "StudentT",
    "VonMises",
]
