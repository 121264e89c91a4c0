"""Run tasks on threads that exist only for the duration of one call.

OpenMP and persistent thread pools deadlock in a forked child. `threading.Thread` blocks
its caller until the new thread runs, which can take 0.5 ms on an idle core.
"""

import os
from _thread import start_new_thread
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from functools import cached_property
from threading import RLock, get_ident, main_thread
from typing import cast

import numpy as np
lazy from joblib import cpu_count
lazy from joblib.parallel import get_active_backend

BATCH_TASKS_PER_THREAD = 32  # bounds the results that are buffered until a batch completes


class Threads:
    """Runs tasks on the caller's thread, and on up to `n_jobs` - 1 more."""

    def __init__(self, n_jobs: int | None = None) -> None:
        if n_jobs is not None and not (isinstance(n_jobs, int | np.integer) and n_jobs):
            raise ValueError(f"n_jobs must be None or a non-zero integer, got {n_jobs!r}.")
        self._n_jobs = n_jobs or 1
        self.is_single = self._n_jobs == 1  # avoids importing joblib
        self._cancelled = [False]  # shared with the threads of `make_serial`

    @cached_property
    def count(self) -> int:
        """The thread count: joblib's meaning of `n_jobs`, capped inside a worker."""
        count = self._n_jobs if self._n_jobs > 0 else cpu_count() + 1 + self._n_jobs
        if count > 1 and _is_in_worker():
            # joblib and Dask pass each worker its thread limit in this variable. It may
            # be empty, or list one limit per nesting level.
            limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
            count = min(count, int(limit) if limit.isdecimal() else 1)
        return max(count, 1)

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> Iterator[Result]:
        """Yield the result of each task in order, buffering one batch at a time."""
        if len(tasks) == 1 or self.count == 1:
            for task in tasks:
                self.check_cancelled()
                yield function(task)
            return
        size = BATCH_TASKS_PER_THREAD * self.count
        for start in range(0, len(tasks), size):
            yield from self._run_batch(function, tasks[start : start + size])

    def _run_batch[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Run `tasks` from a shared queue until it is empty or a task raises."""
        queue = deque(enumerate(tasks))
        results = cast("list[Result]", [None] * len(tasks))
        errors: dict[int, Exception] = {}

        def consume_queue() -> None:
            while not errors:
                try:
                    index, task = queue.popleft()
                except IndexError:
                    return
                try:
                    results[index] = function(task)
                except Exception as error:
                    errors[index] = error

        def run_worker(lock: RLock) -> None:
            if lock.acquire(blocking=False):  # fails if the caller has already finished
                try:
                    consume_queue()
                finally:
                    lock.release()

        locks = [RLock() for _ in range(min(self.count, len(tasks)) - 1)]
        try:
            for lock in locks:
                start_new_thread(run_worker, (lock,))
            consume_queue()
            _wait_for_locks(locks)
        except BaseException:
            queue.clear()
            self._cancelled[0] = True
            _wait_for_locks(locks)
            raise
        if errors:
            raise errors[min(errors)]  # the error that serial execution would raise
        return results

    def make_serial(self) -> Threads:
        """Return a serial `Threads` for nested use, which shares the cancellation."""
        threads = Threads()
        threads._cancelled = self._cancelled
        return threads

    def check_cancelled(self) -> None:
        """Raise `CancelledError` if cancelled. Long tasks call this periodically."""
        if self._cancelled[0]:
            raise CancelledError


def _is_in_worker() -> bool:
    """Return whether this code runs in a joblib worker."""
    backend = get_active_backend()[0]
    if type(backend).__name__.startswith("Dask"):  # Dask does not set nesting_level
        return get_ident() != main_thread().ident
    return bool(backend.nesting_level)


def _wait_for_locks(locks: list[RLock]) -> None:
    """Acquire every lock permanently. They are reentrant: Ctrl-C may repeat this."""
    for lock in locks:
        while not lock.acquire(timeout=0.1):  # Windows would otherwise delay Ctrl-C
            pass
