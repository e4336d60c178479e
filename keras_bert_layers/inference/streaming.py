"""A stream of rows as chunks, several of which are answered at once."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from keras_bert_layers.data.types import Row
from keras_bert_layers.devices.passes import Chunking

Item = TypeVar("Item")
Result = TypeVar("Result")


def chunks_of(rows: Iterable[Row], limits: Chunking) -> Iterator[list[Row]]:
    """Cut a stream into chunks within the limits. All the rows of a chunk have the same inputs."""
    chunk: list[Row] = []
    characters = 0
    longest = 0
    for row in rows:
        size = 0
        for value in row.values():
            if isinstance(value, (str, bytes)):
                size += len(value)
        longest = max(longest, size)
        area = (len(chunk) + 1) * longest
        if chunk and (area > limits.area or row.keys() != chunk[0].keys()):
            yield chunk
            chunk = []
            characters = 0
            longest = size
        chunk.append(row)
        characters += size
        if len(chunk) == limits.rows or characters >= limits.characters:
            yield chunk
            chunk = []
            characters = 0
            longest = 0
    if chunk:
        yield chunk


def in_threads(
    work: Callable[[Item], Result], items: Iterator[Item], threads: int
) -> Iterator[Result]:
    """Map `work` over items in order, `threads` at a time. `Executor.map` would read them all."""
    first = list(itertools.islice(items, min(threads, 2)))
    if len(first) < 2:  # a lone request is not kept waiting for a thread
        yield from map(work, itertools.chain(first, items))
        return
    pool = ThreadPoolExecutor(threads)
    running = deque[Future[Result]]()
    try:
        for item in itertools.chain(first, items):
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
