"""Pseudo-residuals."""

import numpy as np
import pytest
from families import CASES, ORDERED_CASES
from scipy import stats


@pytest.mark.parametrize("name", ORDERED_CASES)
def test_residuals_are_standard_normal(name):
    case = CASES[name]
    model, (frames,) = case.true_model, case.sample_sequences(3000)
    frames[5, 0] = np.nan
    residuals = model.pseudo_residuals([frames], 0)[0]
    assert np.isnan(residuals[5, 0])
    for column in residuals[10:, : case.true_emissions._build_distribution().n_outputs].T:
        assert stats.kstest(column, "norm").pvalue > 1e-3
        assert abs(np.corrcoef(column[1:], column[:-1])[0, 1]) < 0.06


def test_unordered_columns_give_nan():
    model, X = CASES["mixed"].true_model, CASES["mixed"].sample_sequences(20)
    assert np.isnan(model.pseudo_residuals(X)[0][0]).tolist() == [0, 1, 0, 1]
    assert np.isnan(model.forecast(X, 1).mean[0, 0]).tolist() == [0, 0, 0, 1]
