"""Where blocks are scored: in this process, or on a Dask cluster."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_matrix

from stamapper.errors import InputError
from stamapper.fitted.scorer import Scorer
from stamapper.runtime import Runtime, choose_device


class Task(NamedTuple):
    verb: str  # a method of the scorer
    read: Callable[[], csr_matrix]
    context: np.ndarray | None


def run_task(scorer: Scorer, task: Task, device: str) -> Any:
    return getattr(scorer.to(choose_device(device)), task.verb)(task.read(), task.context)


def run_tasks(scorer: Scorer, tasks: Iterable[Task], runtime: Runtime, client: Any) -> Iterator[Any]:
    """The tasks' outputs, in order. `client` is None, a Dask client, or a scheduler's address."""
    if client is None:
        return (run_task(scorer, task, str(runtime.device)) for task in tasks)
    return on_cluster(scorer, tasks, runtime, client)


def connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask. Install it with: pip install 'dask[distributed]'") from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from None


class Parcel:
    """Keeps Dask from looking inside a value. Being part of the graph, it is sent again if its worker is lost."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def open(self) -> Any:
        return self.value

    def run(self, scorer: Scorer, device: str) -> Any:
        from distributed import get_worker

        if get_worker().state.nthreads > 1 or get_worker().nanny:
            torch.set_num_threads(1)  # Dask already runs a task on each core
        return run_task(scorer, self.value, device)


def on_cluster(scorer: Scorer, tasks: Iterable[Task], runtime: Runtime, client: Any) -> Iterator[Any]:
    with connect(client) if isinstance(client, str) else nullcontext(client) as connected:
        shared = connected.submit(Parcel.open, Parcel(scorer.cpu()), pure=False)
        ahead = 2 * max(sum(connected.nthreads().values()), 1)  # bounds the results that wait on the workers
        running: deque[Any] = deque()
        for task in tasks:
            running.append(connected.submit(Parcel.run, Parcel(task), shared, runtime.device.type, pure=False))
            if len(running) > ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
