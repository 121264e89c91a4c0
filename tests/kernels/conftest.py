import numpy as np
import pytest

from sklearn_seqhmm.inference import _costs as costs


@pytest.fixture(scope="module", params=["over states", "over sequences"])
def both_layouts(request):
    """Run a module's tests with each vectorisation axis, overriding the cost model."""

    def is_over_sequences(sequences, cost):
        is_possible = sequences.compute_lane_utilization(1) > 0 and cost.over_sequences < np.inf
        return is_possible and request.param == "over sequences"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "is_over_sequences", is_over_sequences)
        yield
