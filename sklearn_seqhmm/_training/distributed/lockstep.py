"""Run several iterative algorithms in lockstep, and evaluate their requests in batches.

Each algorithm is a blocking function, so a thread serves as its coroutine. The batches
are evaluated on the calling thread, whose context selects the Dask client.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError
from contextvars import copy_context
from queue import SimpleQueue
from threading import Thread


def run_in_lockstep[Request, Response, Result](
    tasks: Sequence[Callable[[Callable[[Request], Response]], Result]],
    evaluate_batch: Callable[[dict[int, Request]], Mapping[int, Response]],
) -> list[Result]:
    """Return ``task(evaluate)`` for each task, where `evaluate` answers one request.

    `evaluate_batch` gets the next request of every unfinished task, by task index.
    An exception in it, or in any task, cancels the other tasks and is raised here.
    """
    # A task posts None when it ends, and receives None when it is cancelled.
    requests: SimpleQueue[tuple[int, Request] | None] = SimpleQueue()
    responses: list[SimpleQueue[Response | None]] = [SimpleQueue() for _ in tasks]
    results: dict[int, Result] = {}
    errors: dict[int, BaseException] = {}

    def run_task(index: int) -> None:
        def evaluate(request: Request) -> Response:
            requests.put((index, request))
            if (response := responses[index].get()) is None:
                raise CancelledError
            return response

        try:
            results[index] = tasks[index](evaluate)
        except BaseException as error:
            errors[index] = error
        requests.put(None)

    def collect_requests(task_count: int) -> dict[int, Request]:
        messages = [requests.get() for _ in range(task_count)]
        if errors:
            raise errors[min(errors)]
        return dict(filter(None, messages))

    threads = []
    try:
        for index in range(len(tasks)):
            thread = Thread(target=run_task, args=(index,), context=copy_context())
            thread.start()
            threads.append(thread)
        batch = collect_requests(len(tasks))
        while batch:
            batch_responses = evaluate_batch(batch)
            for index in batch:
                responses[index].put(batch_responses[index])
            batch = collect_requests(len(batch))
    finally:
        for queue in responses:
            queue.put(None)
        for thread in threads:
            thread.join()
    return [results[index] for index in range(len(tasks))]
