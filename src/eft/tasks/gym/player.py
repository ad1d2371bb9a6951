"""The policy's side of an episode. It runs confined, and learns nothing but the spaces and the observations.

Messages are msgpack. This side opens with its process id. A number then starts that episode, and `[observation]`
asks for an action. The answer is `[action]`, or the text of an error.
"""

import importlib
import os
import sys
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from eft.machine import write_files
from eft.sandbox import candidate
from eft.sandbox.job import Invalid

POLICY = "policy.py"

_READ_BYTES = 1 << 16
_ARRAY = 1  # our msgpack extension type
_LARGE = 128  # numbers; a larger array travels as bytes


def serve(source: int, sink: int, files: Mapping[str, bytes], meta: Mapping[str, Any]) -> None:
    folder = Path("system").absolute()
    folder.mkdir()
    write_files(files, folder)
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    sys.dont_write_bytecode = False  # it is imported once per episode
    pack = msgpack.Packer(default=candidate.plain, unicode_errors="replace").pack
    os.write(sink, pack(os.getpid()))
    with os.fdopen(source, "rb", buffering=0) as pipe:
        for message in msgpack.Unpacker(pipe, read_size=_READ_BYTES, ext_hook=_decode, strict_map_key=False):
            try:
                if type(message) is int:
                    if message > 0:
                        _discard_output()
                    act = _new_policy(folder, meta, message).act
                    answer = pack([None])
                else:
                    answer = pack([act(message[0])])
            except BaseException as error:
                answer = pack(candidate.describe(error, POLICY))
            os.write(sink, answer)


def _discard_output() -> None:
    """Only the first episode's output is kept. Which others share its process depends on the number of cores."""
    with Path(os.devnull).open("wb") as nowhere:
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            if not stream.closed:
                stream.flush()
                os.dup2(nowhere.fileno(), stream.fileno())


def _new_policy(folder: Path, meta: Mapping[str, Any], episode: int) -> Any:
    """Import the policy afresh for an episode, so that a score does not depend on how many cores share the episodes."""
    own = {path.stem for path in folder.iterdir()}
    for name in [name for name in sys.modules if name.partition(".")[0] in own]:
        if str(getattr(sys.modules[name], "__file__", None)).startswith(str(folder)):
            del sys.modules[name]
    candidate.seed_generators(episode)
    if not Path(POLICY).is_file():
        raise Invalid(f"there is no {POLICY}")
    module = importlib.import_module(Path(POLICY).stem)
    meta = deepcopy(meta)
    if not hasattr(module, "Policy"):
        raise Invalid("the program must define class Policy")
    policy = module.Policy(meta["obs_space"], meta["action_space"], meta)
    policy.reset(episode)
    return policy


def encode(value: Any) -> Any:
    """For msgpack, on the environment's side: what it cannot pack by itself."""
    if not isinstance(value, np.ndarray):
        return listed(value)
    if value.size > _LARGE and value.dtype.kind in "biuf":
        return msgpack.ExtType(_ARRAY, msgpack.packb([value.dtype.str, value.shape, value.tobytes()]))
    return value.tolist()


def listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _decode(kind: int, data: bytes) -> Any:
    dtype, shape, values = msgpack.unpackb(data)
    return np.frombuffer(values, dtype).reshape(shape).tolist()
