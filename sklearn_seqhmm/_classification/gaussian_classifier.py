"""The classifier with Gaussian emissions, which can also train discriminatively."""

from collections.abc import Collection
from typing import Any

import numpy as np

from .._hmm.gaussian_hmm import GaussianHMM
from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._parallel import Threads
from .._serialization import set_module
from .._training.jobs import Job
from .._training.training_set import (
    TrainingSet,
    WarmStartMixin,
    configure_as_submodel,
    select_arrays,
)
from .._typing import BoolArray, IntArray, RandomStateLike
from .._validation import check_integer, is_auto
from .classifier import HMMClassifier
from .discriminative import MMITrainer


@set_module("sklearn_seqhmm")
class GaussianHMMClassifier(HMMClassifier, WarmStartMixin):
    """An :class:`HMMClassifier` with one :class:`GaussianHMM` per class.

    It has all of that class's methods and attributes.

    Parameters
    ----------
    n_states : int, default=8
        The number of hidden states in each class's model.
    n_mix, covariance_type, variance_floor
        As in :class:`~emissions.Gaussian`.
    topology, start, outliers, point_masses, fixed, max_iter
        As in :class:`HMM`.
    n_jobs, verbose, random_state
        As in :class:`HMM`.
    init : "auto", GaussianHMM or GaussianHMMClassifier, default="auto"
        As in :class:`HMM`. A fitted model initializes every class, and a fitted
        classifier initializes each class from its model of that class.
    n_init : int or "auto", default="auto"
        The number of initializations per class, of which the best is kept. "auto" is
        1: the paper's state splitting.
    mmi_iter : int or "auto", default="auto"
        The number of discriminative steps (maximum mutual information) that follow
        maximum likelihood training. They move each class's Gaussians away from the
        others'. "auto" takes two, and keeps them only if they correct significantly
        more training errors than they introduce; it takes none after a fitted `init`.
        0 disables them.
    tol : float or "auto", default="auto"
        Training stops when an iteration improves the log-likelihood per frame by less
        than this. "auto" is 1e-3.
    priors, borrow, ignore_rests
        As in :class:`HMMClassifier`.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_seqhmm import GaussianHMMClassifier
    >>> rng = np.random.default_rng(0)
    >>> def ramp(start, stop, n):
    ...     return np.linspace([start], [stop], n) + rng.normal(0, 0.1, (n, 1))
    >>> X = [ramp(0, 1, 40), ramp(0, 1, 55), ramp(1, 0, 35), ramp(1, 0, 60)]
    >>> model = GaussianHMMClassifier(n_states=3).fit(X, ["up", "up", "down", "down"])
    >>> model.predict([ramp(1, 0, 50), ramp(0, 1, 30)]).tolist()
    ['down', 'up']
    """

    def __init__(
        self,
        n_states: int = 8,
        *,
        n_mix: int = 1,
        covariance_type: str = "diag",
        topology: Any = "ergodic",
        start: str = "auto",
        outliers: str | None = "auto",
        point_masses: Any = "auto",
        priors: Any = None,
        init: Any = "auto",
        fixed: Collection[str] = (),
        n_init: int | str = "auto",
        mmi_iter: int | str = "auto",
        borrow: float = 8.0,
        ignore_rests: bool | str = "auto",
        variance_floor: float = 1e-3,
        max_iter: int = 200,
        tol: float | str = "auto",
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: RandomStateLike = None,
    ) -> None:
        self.n_states = n_states
        self.n_mix = n_mix
        self.covariance_type = covariance_type
        self.topology = topology
        self.start = start
        self.outliers = outliers
        self.point_masses = point_masses
        self.priors = priors
        self.init = init
        self.fixed = fixed
        self.n_init = n_init
        self.mmi_iter = mmi_iter
        self.borrow = borrow
        self.ignore_rests = ignore_rests
        self.variance_floor = variance_floor
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def _make_template(self) -> GaussianHMM:
        if not is_auto(self.mmi_iter):
            check_integer("mmi_iter, unless it is 'auto',", self.mmi_iter, 0)
        template = GaussianHMM()
        template.__dict__.update((name, getattr(self, name)) for name in vars(template))
        return configure_as_submodel(template)

    def _train_discriminatively(
        self,
        models: list[Model],
        data: TrainingSet | None,
        class_indices: list[IntArray],
        job: Job,
        is_augmented: BoolArray,
    ) -> list[Model]:
        n_iter: Any = self.mmi_iter
        if is_auto(n_iter):
            n_iter = None if is_auto(self.init) else 0
        if n_iter and data is None:
            raise ValueError(
                f"mmi_iter needs all the data in memory, got mmi_iter={n_iter} with "
                "partial_fit or a Dask bag. Use 'auto' or 0."
            )
        if n_iter == 0 or data is None:
            return models
        indices = np.concatenate(class_indices)
        y_true = np.arange(len(class_indices)).repeat(list(map(len, class_indices)))[
            indices.argsort()
        ]
        indices.sort()
        sequences = Sequences(select_arrays(data.sequences, indices))
        threads = Threads(self.n_jobs)
        return MMITrainer(
            sequences, data.weights[indices], y_true, job.priors, threads, ~is_augmented
        ).train(models, n_iter)
