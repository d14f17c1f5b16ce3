"""Choosing a device, and sharing the machine among pytest-xdist workers."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock

from leak.core.errors import LeakError
from leak.engine.spec import ModelSpec

# Before any cap: it honours OMP_NUM_THREADS and the process's affinity.
ALL_THREADS = torch.get_num_threads()


def worker_count() -> int:
    return int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))


def best_device() -> torch.device:
    """CUDA, then MPS, then the CPU. Workers take the visible GPUs in turn."""
    if torch.cuda.is_available():
        worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
        return torch.device("cuda", worker % torch.cuda.device_count())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def devices_for(spec: ModelSpec) -> list[str]:
    """Every device that the model may occupy."""
    if spec.device_map == "cpu":
        return ["cpu"]
    if spec.device_map is not None and torch.cuda.is_available():
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return [str(best_device())]


def check_gpu(spec: ModelSpec) -> None:
    if devices_for(spec) == ["cpu"]:
        raise LeakError(f"a GPU is required, but {spec.name} would run on the CPU")


@cache  # once, or loading a model would undo `all_threads`
def cap_threads() -> None:
    if worker_count() > 1:
        torch.set_num_threads(max(1, ALL_THREADS // worker_count()))


@contextmanager
def all_threads() -> Iterator[None]:
    """For the one worker that holds the CPU: the others are waiting for it, or doing light work."""
    cap_threads()
    before = torch.get_num_threads()
    torch.set_num_threads(ALL_THREADS)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def reserve(devices: list[str]) -> Iterator[None]:
    """Wait until no other worker of this run has a model on these devices."""
    run = os.environ.get("PYTEST_XDIST_TESTRUNUID", "run")
    with ExitStack() as stack:
        for device in sorted(devices):  # one order, so that two workers never wait for each other
            stack.enter_context(FileLock(Path(tempfile.gettempdir()) / f"leak-{run}-{device.replace(':', '')}.lock"))
        yield
