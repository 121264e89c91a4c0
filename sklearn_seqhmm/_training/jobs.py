"""Self-contained training jobs, run on threads or on the active joblib backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

lazy from joblib import Parallel, delayed
lazy from joblib.parallel import SequentialBackend, ThreadingBackend, get_active_backend

from .._kernels.core.sequences import Sequences
from .._model.model import Model
from .._parallel import Threads
from .._typing import Array, FloatArray
from ..emissions._scale import Scale
from ..inference._costs import OPERATION_NS, is_worth_threading
from .em.loop import TrainingResult
from .em.m_step import Priors
from .em.trainer import Trainer
from .initialization import strategies
from .initialization.subsample import Subsample
from .progress import Progress
from .robust import add_censoring, add_outlier_component, resume_training
from .spec import ModelSpec
from .survey import Survey


@dataclass
class Job:
    """The picklable inputs of one training run."""

    arrays: Sequence[Array] | Array  # the argument of `Sequences`
    weights: FloatArray
    survey: Survey
    priors: Priors
    start: ModelSpec | Model  # a spec to initialize, or a model to resume from
    max_iter: int
    tol: float | None  # see `Trainer.tol`
    seed: int = 0
    restart: int | None = 0  # see `strategies.fit_model`
    verbose: int = 0
    name: str = "HMM"

    @property
    def scale(self) -> Scale:
        """The scale of the numeric columns."""
        return self.survey.scale

    @property
    def spec(self) -> ModelSpec:
        """The size and structure of the model."""
        return ModelSpec.from_model(self.start) if isinstance(self.start, Model) else self.start

    def is_small(self, n_frames: int) -> bool:
        """Return whether jobs of `n_frames` frames are too small to repay threads."""
        return not is_worth_threading(OPERATION_NS * self.spec.estimate_work(n_frames))

    def build_trainer(self, threads: Threads) -> Trainer:
        """Return a trainer on this job's sequences."""
        return Trainer(
            Sequences(self.arrays),
            self.weights,
            self.scale,
            self.priors,
            self.max_iter,
            self.tol,
            threads,
            Progress(self.name, self.verbose) if self.verbose else None,
            masses=self.survey.masses,
        )

    def build_subsample_trainer(self) -> Trainer:
        """Return a trainer on a bounded subsample of this job's sequences."""
        return Subsample(self.build_trainer(Threads()), self.spec).trainer

    def list_restarts(self, n_init: int | None) -> Sequence[int | None]:
        """Return the restart indices; resuming from a model needs only one run."""
        if isinstance(self.start, Model):
            return [0]
        return [None] if n_init is None else range(n_init)

    def select_best(self, runs: list[TrainingResult]) -> TrainingResult:
        """Return the run with the highest objective, less its degeneracy penalty."""
        if len(runs) == 1 or isinstance(self.start, Model):
            return runs[0]
        trainer = self.build_subsample_trainer()
        # Additional restarts must not lower the objective.
        runs = [run for run in runs if run.history[-1] >= runs[0].history[-1]]
        return strategies.select_best(runs, trainer.compute_degeneracy_penalty)

    def __call__(self, threads: Threads) -> TrainingResult:
        """Train the model."""
        trainer = self.build_trainer(threads)
        if isinstance(self.start, Model):
            run = resume_training(self.start, trainer, self.survey)
            return run._replace(has_unseen=trainer.sequences.has_unseen)
        if self.survey.has_extreme_values:
            trainer = replace(trainer, sequences=self.survey.mask_extreme_values(trainer.sequences))
        return strategies.fit_model(self.start, trainer, self.seed, self.restart)

    def add_contamination_models(
        self, run: TrainingResult, n_init: int | None, threads: Threads
    ) -> TrainingResult:
        """Add the outlier component and any censoring to this job's best run."""
        assert isinstance(self.start, ModelSpec)

        def fit_sequences(sequences: Sequences, spec: ModelSpec) -> TrainingResult:
            job = replace(self, arrays=sequences.arrays, start=spec)
            return job.select_best(
                [replace(job, restart=i)(threads) for i in job.list_restarts(n_init)]
            )

        trainer = self.build_trainer(threads)
        run = add_outlier_component(run, trainer, self.start, self.survey, fit_sequences)
        return add_censoring(run, trainer) if self.survey.masses else run


def run_tasks[Result](
    tasks: Sequence[Callable[[Threads], Result]], n_jobs: int | None, is_small_work: bool = False
) -> list[Result]:
    """Run independent tasks, each of which receives the threads that it may use.

    A backend selected by `joblib.parallel_config`, such as Dask, runs the tasks.
    Otherwise they run in this process, sequentially if `is_small_work`.
    """
    local_backends = ThreadingBackend, SequentialBackend
    if len(tasks) > 1 and not isinstance(get_active_backend(prefer="threads")[0], local_backends):
        # Dask hashes the callable; `partial` makes a task with arrays hashable.
        return Parallel(n_jobs)(delayed(partial(task))(Threads()) for task in tasks)
    threads = Threads(n_jobs or get_active_backend()[1])
    if is_small_work or len(tasks) == 1 or len(tasks) < threads.count:
        return [task(threads) for task in tasks]
    return list(threads.map(lambda task: task(threads.make_serial()), tasks))


def train_all(
    jobs: list[Job], n_init: int | None, n_frames: int, n_jobs: int | None
) -> list[TrainingResult]:
    """Return each job's best of `n_init` runs; None selects the multi-start search.

    `n_frames` is the total over all jobs.
    """
    restarts = jobs[0].list_restarts(n_init)
    tasks = [replace(job, restart=i) if i != 0 else job for job in jobs for i in restarts]
    is_small_work = len(tasks) == 1 or jobs[0].is_small(n_frames // len(jobs))
    runs = iter(run_tasks(tasks, n_jobs, is_small_work))
    best_runs = [job.select_best(list(islice(runs, len(restarts)))) for job in jobs]
    if isinstance(jobs[0].start, Model) or not (jobs[0].survey.outliers or jobs[0].survey.masses):
        return best_runs
    pairs = zip(jobs, best_runs, strict=True)
    return run_tasks(
        [partial(job.add_contamination_models, run, n_init) for job, run in pairs],
        n_jobs,
        is_small_work,
    )
