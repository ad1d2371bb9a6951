"""Spreads the two passes over the cores."""

import signal
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from typing import Any

from eft.machine import die_with_parent
from eft.terminal import progress


def run_all[Result](
    title: str, function: Callable[..., Result], jobs: Sequence[tuple[Any, ...]], workers: int
) -> list[Result]:
    """`function(*job)` for each job, in order. The first failure ends the rest."""
    # A worker that outlived a killed parent would hold the folder's lock for ever.
    with ProcessPoolExecutor(
        max(min(workers, len(jobs)), 1), get_context("fork"), die_with_parent, (signal.SIGKILL,)
    ) as pool:
        futures = [pool.submit(function, *job) for job in jobs]  # forks before the bar starts its thread
        try:
            with progress(title, len(jobs)) as advance:
                for future in as_completed(futures):
                    future.result()
                    advance()
        finally:
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]
