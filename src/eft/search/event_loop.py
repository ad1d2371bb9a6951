"""Runs a coroutine to its end, also where an event loop is running already, as in a notebook."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def run_to_the_end[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """If several of its tasks fail, raise the first one's error, and not a group of them."""
    try:
        return _run_in_a_thread(coroutine) if _a_loop_is_running() else asyncio.run(coroutine)
    except BaseExceptionGroup as group:
        raise _first_error(group) from None


def _a_loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _first_error(error: BaseException) -> BaseException:
    return _first_error(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _run_in_a_thread[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """A thread can run only one loop. An interrupt cancels the work, and waits for it to clean up."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)

    def run() -> Result:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(asyncio.wait_for(task, None))

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise
