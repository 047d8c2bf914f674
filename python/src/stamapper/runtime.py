"""The seed, device, thread count and progress display of one call."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral
from typing import TypeVar

import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from stamapper.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Runtime:
    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    progress: bool = False

    def track(self, steps: Iterable[T], title: str, total: int | None = None) -> Iterable[T]:
        """Show a bar for a loop that lasts longer than a second."""
        return tqdm(steps, desc=title, total=total, disable=not self.progress, delay=1, mininterval=0.5, leave=False)

    def say(self, message: str) -> None:
        if self.progress:
            print(message, file=sys.stderr, flush=True)


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    usable = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    usable += [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if str(name) not in usable:
        raise InputError(f"device={name!r} is not available here. Use one of: auto, {', '.join(usable)}.")
    return torch.device(name)


@contextmanager
def running(
    seed: int = 0, device: str = "auto", threads: int | None = None, progress: bool = False
) -> Iterator[Runtime]:
    """Seed torch and limit the thread pools, and put the caller's settings back afterwards."""
    if not isinstance(seed, Integral) or not 0 <= seed < 2**31:
        raise InputError(f"seed must be a whole number from 0 to {2**31 - 1}, not {seed!r}.")
    if threads is not None and (not isinstance(threads, Integral) or threads < 1):
        raise InputError(f"threads must be a whole number of at least 1, not {threads!r}.")
    chosen, before = choose_device(device), torch.get_num_threads()
    gpus = [chosen] if chosen.type == "cuda" else []
    with torch.random.fork_rng(gpus, device_type="cuda"), torch.inference_mode(False), threadpool_limits(threads):
        torch.default_generator.manual_seed(int(seed))
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(int(seed))
        torch.set_num_threads(threads or before)
        try:
            yield Runtime(int(seed), chosen, progress)
        finally:
            torch.set_num_threads(before)
