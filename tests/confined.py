"""Helpers for the tests of confinement."""

import asyncio
import subprocess
import textwrap
from unittest import mock

import psutil

from eft.config import Limits
from eft.sandbox.client import Sandbox
from eft.sandbox.job import Access

# Some builds of Python lack `os.memfd_create`.
MEMFD_CREATE = """
libc = ctypes.CDLL(None, use_errno=True)
if libc.memfd_create(b"name", 0) < 0:
    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
"""


def program(body):
    """The files of a program whose `run()` has this body."""
    indented = textwrap.indent(textwrap.dedent(body), "    ")
    return {"program.py": f"import ctypes, os, signal, socket, subprocess, sys, time\ndef run():\n{indented}"}


def call(*bodies, timeout=60, access=None, judge=None, **limits):
    """Each body's outcome, from one sandbox, in turn."""
    options = {"access": access or Access(), "judge": judge, "arguments": [{}] if judge else []}

    async def run():
        async with Sandbox(Limits(**limits)) as sandbox:
            return [await sandbox.call(program(body), "run", timeout, **options) for body in bodies]

    return asyncio.run(run())


def call_in_altered_server(setup, *bodies, **options):
    """Like `call`, with the code `setup` run in the sandbox's server before it starts."""
    popen = subprocess.Popen

    def altered(command, **keywords):
        code = f"{setup}\nimport runpy; runpy.run_module('eft.sandbox.forker', run_name='__main__')"
        return popen([command[0], "-c", code, *command[-2:]], **keywords)

    with mock.patch.object(subprocess, "Popen", altered):
        return call(*bodies, **options)


def values(outcomes):
    assert [outcome.error for outcome in outcomes] == [None] * len(outcomes), outcomes
    return [outcome.value for outcome in outcomes]


def write_judge(folder, body):
    (folder / "judge.py").write_text(f"def judge(cell):\n{textwrap.indent(textwrap.dedent(body), '    ')}")
    return folder / "judge.py"


def running(name):
    return [process for process in psutil.process_iter(["name"]) if process.info["name"] == name]
