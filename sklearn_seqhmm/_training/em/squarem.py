"""SQUAREM extrapolation from three successive EM estimates."""

from collections.abc import Sequence

from ..._kernels.core import extrapolation
from ..._kernels.core.probabilities import update_probabilities
from ..._model.model import Model
from .m_step import Priors


def extrapolate_models(
    models: Sequence[Model], priors: Priors, max_step_length: float
) -> tuple[Model, float]:
    """Return a model within the floors, and its step length in [1, max_step_length]."""
    first, second, last = models
    parts: list[tuple[object, ...]] = [
        (first.startprob, second.startprob, last.startprob, None, True),
        (first.transmat, second.transmat, last.transmat, None, True),
    ]
    ends = []
    for k, c in enumerate(last.emissions):
        a, b, prior = first.emissions[k], second.emissions[k], priors.emissions[k]
        parts += [
            (a.arrays[i], b.arrays[i], c.arrays[i], *options)
            for i, options in enumerate(c.get_extrapolation_scales(prior))
        ]
        ends.append(len(parts))
    if transition_model := last.transition_model:
        arrays = zip(*(model.transition_model.arrays for model in models), strict=True)
        parts += [(*iterates, None, False) for iterates in arrays]
    new_arrays, step_length = extrapolation.extrapolate(parts, max_step_length)
    if step_length == 1:
        return last, step_length
    startprob, transmat = last.startprob, last.transmat
    if "startprob" not in priors.fixed:
        startprob = update_probabilities(startprob, new_arrays[0])
    if "transmat" not in priors.fixed:
        transmat = update_probabilities(transmat, new_arrays[1])
    spans = zip(last.emissions, priors.emissions, [2, *ends], ends, strict=False)
    emissions = tuple(
        [d.project_arrays(new_arrays[a:b], prior, priors.fixed) for d, prior, a, b in spans]
    )
    model_at_step = Model(startprob, transmat, emissions, *last[3:])
    if transition_model:
        model_at_step = model_at_step.replace_transition_model(
            transition_model.replace_arrays(*new_arrays[ends[-1] :])
        )
    return model_at_step, step_length
