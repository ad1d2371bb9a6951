"""What happens in a candidate's own process: loading the program, calling it and sending back its answer.

A task's own interpreter runs this file as a script, so it imports nothing of ours and keeps to Python 3.8.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import pickle
import random
import sys
import traceback
import types
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

PROGRAM = "program.py"
ADAPTER = "adapter.py"
CPU_COUNT = "PYTHON_CPU_COUNT"  # Python follows it only from 3.13 on, and not in a fork
FLOAT_ARRAY = 1  # our msgpack extension type


class Invalid(Exception):
    """The answer breaks the task's rules. The message goes back to the model."""


def seed_generators(seed: int) -> None:
    """Make a program that does not seed itself give the same answer each time."""
    random.seed(seed)
    if importlib.util.find_spec("numpy"):
        import numpy as np

        np.random.seed(seed)
        # Where `default_rng()` and its kin get their entropy.
        np.random.bit_generator.randbits = random.Random(seed).getrandbits  # type: ignore[attr-defined]


def load(files: Mapping[str, str | bytes], entry: str) -> Any:
    """Write the files to the working folder, import the program, and return its entry point."""
    seed_generators(0)
    cpus = int(os.environ[CPU_COUNT])
    os.cpu_count = os.process_cpu_count = lambda: cpus
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content.encode(errors="replace") if isinstance(content, str) else content)
    sys.path.insert(0, str(Path.cwd()))
    sys.dont_write_bytecode = True
    sys.argv = [PROGRAM]
    # multiprocessing's "spawn" would import the real main module again in each child, and it is not readable.
    sys.modules["__main__"] = types.ModuleType("__main__")
    module = importlib.import_module(Path(ADAPTER if ADAPTER in files else PROGRAM).stem)
    if not hasattr(module, entry):
        raise Invalid(f"the program must define {entry}()")
    return getattr(module, entry)


def answer_once(descriptor: int, files: Mapping[str, str | bytes], entry: str, arguments: Sequence[Any]) -> None:
    """Call the program's entry point, and write the result to `descriptor`."""
    report(descriptor, lambda: load(files, entry)(*arguments))


def report(descriptor: int, work: Callable[[], Any]) -> None:
    """Write what `work` returns, or why it fails, to `descriptor` as JSON."""
    pid = os.getpid()
    try:
        result = json.dumps({"value": work()}, default=plain)
    except BaseException as error:
        result = json.dumps({"error": describe(error)})
    if os.getpid() == pid:  # a process that the candidate forked returns here too
        with os.fdopen(descriptor, "w") as file:
            file.write(result)
        sys.stdout.flush()


def answer_calls(descriptor: int, msgpack_file: str) -> None:
    """Answer a judge's calls until it hangs up. The first call loads the program."""
    msgpack = _import_msgpack(msgpack_file)

    def packable(value: Any) -> Any:
        # Arrays of floats travel as bytes, so that sending adds little to the measured time.
        np = sys.modules.get("numpy")
        if np and isinstance(value, np.ndarray) and value.dtype.kind == "f":
            floats = value.astype(np.float64, copy=False).tobytes()
            return msgpack.ExtType(FLOAT_ARRAY, msgpack.packb([value.shape, floats]))
        return plain(value)

    connection = Connection(descriptor)
    function = None
    while True:
        try:
            request = connection.recv_bytes()
        except EOFError:
            return
        try:
            arguments = pickle.loads(request)
            if function is None:
                function = load(*arguments)
                answer = None
            else:
                answer = function(*arguments)
            message = msgpack.packb([None, answer], default=packable)
        except BaseException as error:
            message = msgpack.packb([describe(error), None], unicode_errors="replace")
        connection.send_bytes(message)


def _import_msgpack(file: str) -> Any:
    """This interpreter's msgpack, or else ours, which is pure Python where its compiled part does not fit."""
    if not importlib.util.find_spec("msgpack"):
        spec: Any = importlib.util.spec_from_file_location("msgpack", file)
        sys.modules["msgpack"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["msgpack"])
    return importlib.import_module("msgpack")


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise Invalid(f"return numbers, lists or arrays, not {type(value).__name__}")


def describe(error: BaseException, program: str = PROGRAM) -> str:
    if isinstance(error, Invalid):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).name == program]
    return f"{type(error).__name__}: {error}" + (f" (line {frames[-1].lineno})" if frames else "")


if __name__ == "__main__":
    _name, _arguments = pickle.load(sys.stdin.buffer)
    globals()[_name](*_arguments)
    os._exit(0)  # without waiting for threads that the program has left running
