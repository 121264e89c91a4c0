"""Convert the partitions of a Dask bag to lists, which can be read more than once.

`map_partitions` may return an iterator, and `persist` stores that as it is.
"""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from inspect import GEN_CLOSED, getgeneratorstate, isgenerator
from typing import Any
lazy import asyncio

lazy import distributed
lazy from dask.typing import Key

ITERATOR_ERROR_HINT = (
    "A persisted partition that is an iterator can be read only once; persist "
    "bag.map_partitions(list) instead."
)


def persist_bag_as_lists(bag: Any, client: distributed.Client | None) -> Any:
    """Return a lazy bag with the items of `bag`, whose partitions are lists."""
    graph = dict(bag.__dask_graph__())
    # A partition's key is (name, index). Other nodes, such as open files, stay as is.
    nodes = {key: node for key, node in graph.items() if isinstance(key, tuple)}
    if client is not None:
        futures = distributed.futures_of(list(nodes.values()))
        _convert_remote_partitions(futures, client)
    # Without a cluster, `persist` stores each partition in the graph itself.
    tasks: dict[Hashable, tuple[partial[list[object]]]] = {
        key: (partial(list, _convert_partition(node)),)
        for key, node in nodes.items()
        if isinstance(node, Iterator)
    }
    if tasks:
        bag = type(bag)(graph | tasks, bag.name, bag.npartitions)
    # Dask fuses this step with the loading, so a new generator is never pickled.
    return bag.map_partitions(_convert_partition)


def _convert_remote_partitions(
    futures: list[distributed.Future[object]], client: distributed.Client
) -> None:
    """Replace persisted iterators by lists of their items, on the workers.

    A task cannot do this: if another worker steals it, that worker waits forever for
    a generator, which cannot be pickled.
    """
    for future in futures:
        # Blocks until `type` is known.
        future.exception()
    if keys := [f.key for f in futures if f.type and issubclass(f.type, Iterator)]:
        client.run(_convert_worker_data, keys)


async def _convert_worker_data(keys: list[Key], dask_worker: distributed.Worker) -> None:
    async def convert_key(key: Key) -> None:
        if isinstance(items := dask_worker.data.get(key), Iterator):
            dask_worker.data[key] = await asyncio.get_running_loop().run_in_executor(
                dask_worker.executor, _convert_partition, items
            )

    await asyncio.gather(*map(convert_key, keys))


def _convert_partition[Item](items: Iterable[Item]) -> list[Item]:
    if isgenerator(items) and getgeneratorstate(items) == GEN_CLOSED:
        raise ValueError(f"A partition of the bag is an exhausted generator. {ITERATOR_ERROR_HINT}")
    return list(items)
