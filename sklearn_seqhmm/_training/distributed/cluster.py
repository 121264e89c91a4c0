"""EM on sequences that stay on the Dask workers.

Only the model is sent. The workers reduce the statistics in a fixed order, so the
result is bit-identical for any number of workers, and after the loss of one.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, Self

lazy import dask
lazy import distributed
lazy from dask.delayed import delayed

from ..._model.model import Model
from ..._model.statistics import Statistics
from ..em.trainer import Trainer
from .materialization import persist_bag_as_lists

FAN_IN = 8  # results per reduction task; fixed, since it sets the summation order


def is_bag(X: object) -> bool:
    """Return whether `X` is a Dask bag, without importing Dask."""
    return (module := sys.modules.get("dask.bag")) is not None and isinstance(X, module.Bag)


class Partitions:
    """The partitions of a bag, either delayed or persisted on the workers."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.parts = parts

    @classmethod
    def from_bag(cls, bag: Any) -> Self:
        """Return the partitions of `bag` as lists; a cluster loads each one once."""
        return cls(persist_bag_as_lists(bag, _get_client()).to_delayed()).persist()

    def __len__(self) -> int:
        return len(self.parts)

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> Partitions:
        """Lazily call `function` on each part k, after item k of all `arguments`."""
        # Inside a partial, Dask neither hashes nor traverses the arguments.
        rows = enumerate(zip(self.parts, *arguments, strict=True))
        tasks = [
            delayed(partial(_apply, k, function, *values), pure=False)(part)
            for k, (part, *values) in rows
        ]
        return Partitions(tasks)

    def select(self, mask: Iterable[bool]) -> Self:
        """Replace the parts where `mask` is False by None, so that none is loaded."""
        pairs = zip(self.parts, mask, strict=True)
        return type(self)([part if selected else None for part, selected in pairs])

    def persist(self) -> Self:
        """Persist the parts on a cluster; without one, each pass reloads them."""
        if _get_client() is None:
            return self
        return type(self)(dask.base.persist(*self.parts))

    def compute(self) -> list[Any]:
        """Gather the parts, which must be small, in this process."""
        return list(dask.base.compute(*self.parts))

    def reduce(self, function: Callable[[Any, Any], Any]) -> Any:
        """Reduce the parts that are not None on the workers; return the result."""
        parts = self.parts
        combine = delayed(partial(_combine, function), pure=False)
        while len(parts) > 1:
            parts = [combine(*parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)]
        return parts[0].compute()


def _get_client() -> distributed.Client | None:
    """Return the client that `dask.compute` would use on this thread, if any."""
    scheduler = dask.base.get_scheduler()
    client = getattr(scheduler, "__self__", None)
    return client if hasattr(client, "persist") else None


def _apply(index: int, function: Callable[..., Any], *args: Any) -> Any:
    try:
        return None if args[-1] is None else function(*args)
    except ValueError as error:
        raise ValueError(f"In partition {index} of the bag: {error}") from error


def _combine(function: Callable[[Any, Any], Any], *parts: Any) -> Any:
    results = [part for part in parts if part is not None]
    return reduce(function, results) if results else None


class RemoteTrainer(Trainer):
    """A trainer on a subsample, whose E-step covers all frames of the bag."""

    def __init__(
        self, local: Trainer, e_step: Callable[[Model], Statistics], n_frames: int
    ) -> None:
        vars(self).update(vars(local))
        self.e_step = e_step
        self.n_frames = n_frames
        self.n_unweighted_frames = n_frames

    def run_e_step(self, model: Model) -> Statistics:
        """Accumulate sufficient statistics over all paths."""
        return self.e_step(model)

    def compute_log_likelihood(self, model: Model) -> float:
        """Return the log-likelihood of the sequences."""
        return self.e_step(model).log_likelihood
