"""Independent tasks on one executor, with progress and resumption."""

import contextlib
import hashlib
import os
import signal
import threading
import zipfile
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm.auto import tqdm

from tsneural.errors import whole_number
from tsneural.files import PathLike, atomic_path
from tsneural.seeds import resolve_seed
from tsneural.version import __version__

# Bounds the memory that queued tasks hold, yet keeps a large cluster busy.
MAX_TASKS_IN_FLIGHT = 512


def resolve_threads(num_threads: int | None) -> int:
    """Return the number of workers asked for, or the number of cores that this process may use."""
    if num_threads is not None:
        return whole_number("num_threads", num_threads)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def one_blas_thread() -> contextlib.AbstractContextManager[Any]:
    """On our small matrices BLAS's own threads only fight over the cores, and change the rounding."""
    if threading.current_thread() is not threading.main_thread():
        return contextlib.nullcontext()  # the limit is process-wide, so workers leave it to their owner
    return threadpool_limits(1, user_api="blas")


class Checkpoint:
    """The finished tasks of one job, kept in a folder as dicts of arrays.

    ``identity`` holds all that the results depend on (arrays, or values with a stable ``repr``),
    so that another job's results are never taken for this one's.
    """

    def __init__(self, folder: PathLike, *identity: object) -> None:
        digest = hashlib.sha256(__version__.encode())
        for part in identity:
            if isinstance(part, np.ndarray):
                digest.update(f"{part.dtype}{part.shape}".encode())
                digest.update(np.ascontiguousarray(part).tobytes())
            else:
                digest.update(f"<{part!r}>".encode())
        self._folder = Path(folder)
        self._job = digest.hexdigest()[:20]

    def part(self, name: object) -> Checkpoint:
        """Return the checkpoint of one stage of this job."""
        return Checkpoint(self._folder, self._job, name)

    def _path(self, index: int) -> Path:
        return self._folder / f"{self._job}-{index}.npz"

    def load(self, index: int) -> Any:
        """Return a task's arrays, or None if it has to be run."""
        try:
            with np.load(self._path(index), allow_pickle=False) as arrays:
                return dict(arrays)
        except OSError, ValueError, EOFError, zipfile.BadZipFile:
            return None

    def save(self, index: int, arrays: Any) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with atomic_path(self._path(index), durable=False) as partial:
            np.savez(partial, **arrays)


def job_seed(random_seed: int | None, checkpoint: Checkpoint | None) -> int:
    """Return the seed given, or else draw one, which a job that resumes from its checkpoint keeps."""
    if random_seed is not None or checkpoint is None:
        return resolve_seed(random_seed)
    seeds = checkpoint.part("seed")
    if stored := seeds.load(0):
        return int(stored["seed"])
    seed = resolve_seed(None)
    seeds.save(0, {"seed": seed})
    return seed


def map_tasks[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    executor: Executor | None = None,
    num_threads: int | None = None,
    holds_gil: bool = False,
    progress: bool = False,
    description: str = "",
    checkpoint: Checkpoint | None = None,
) -> list[Result]:
    """Return ``[function(task) for task in tasks]``, computed in parallel.

    Without an ``executor`` the tasks run on ``num_threads`` local threads, or processes if they hold
    the GIL. Each task carries its own seed, so the results never depend on where it ran. With a
    ``checkpoint``, results are dicts of arrays and tasks that finished earlier are not run again.
    """
    results: list[Any] = [checkpoint.load(i) if checkpoint else None for i in range(len(tasks))]
    pending = [i for i, result in enumerate(results) if result is None]
    workers = min(resolve_threads(num_threads), len(pending))
    with one_blas_thread(), contextlib.ExitStack() as stack:
        if executor is None and workers > 1:
            executor = stack.enter_context(_local_executor(workers, holds_gil))
        finished = (
            ((i, function(tasks[i])) for i in pending)
            if executor is None
            else _run_on(executor, function, tasks, pending)
        )
        stack.callback(finished.close)  # cancels queued tasks before the executor waits for them
        done = len(tasks) - len(pending)
        for i, result in tqdm(finished, description, len(tasks), initial=done) if progress else finished:
            results[i] = result
            if checkpoint:
                checkpoint.save(i, result)
    return results


def map_brief[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], num_threads: int | None
) -> list[Result]:
    """Share work of a few milliseconds, too brief for a cluster or a checkpoint, among local threads."""
    workers = min(resolve_threads(num_threads), len(tasks))
    if workers < 2:
        return list(map(function, tasks))
    with ThreadPoolExecutor(workers) as threads:
        return list(threads.map(np.errstate(**np.geterr())(function), tasks))


def _local_executor(workers: int, holds_gil: bool) -> contextlib.AbstractContextManager[Executor]:
    if not holds_gil:
        return ThreadPoolExecutor(workers)
    import loky  # ships closures, and needs no __main__ guard in the user's script

    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    return contextlib.nullcontext(
        loky.get_reusable_executor(workers, env=one_thread, initializer=_leave_ctrl_c)
    )


def _leave_ctrl_c() -> None:
    """A terminal interrupts the workers too, and each would print a traceback. Their owner answers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def _run_on[Task, Result](
    executor: Executor, function: Callable[[Task], Result], tasks: Sequence[Task], pending: list[int]
) -> Generator[tuple[int, Result]]:
    queue = pending[::-1]
    running: dict[Future[Result], int] = {}
    try:
        while queue or running:
            while queue and len(running) < MAX_TASKS_IN_FLIGHT:
                index = queue.pop()
                running[executor.submit(function, tasks[index])] = index
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    finally:
        for future in running:
            future.cancel()
