import os
import sys
import tarfile
from types import SimpleNamespace

import pytest
from hypothesis import Phase, settings

from eft.cli import steps
from eft.errors import UserError
from eft.machine import gpu_count
from tests.helpers import SHARED, entry, free_port, run, write_lines
from tests.stand_in import StandIn

# Tests compare with exact results on the CPU, so only those marked `gpu` see the GPUs.
_GPUS = os.environ.setdefault("EFT_TEST_GPUS", os.environ.get("CUDA_VISIBLE_DEVICES", "0") if gpu_count() else "")
# Before any test module imports torch. Two workers with two threads each would crawl on two cores.
os.environ.update(OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="")
# Shrinking a failure of a test that runs a whole stage takes minutes.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, phases=[Phase.generate])
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """Keep the tests out of the user's caches and accounts."""
    cache = tmp_path_factory.mktemp("cache")
    os.environ.update(EFT_CACHE=str(cache), HF_DATASETS_CACHE=str(cache / "datasets"), WANDB_MODE="disabled")
    os.environ.pop("OPENAI_API_KEY", None)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not _GPUS:
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def gpus_for_marked_tests(request, monkeypatch):
    """The processes that a `gpu` test starts see the GPUs. Its own never does."""
    if request.node.get_closest_marker("gpu"):
        if "torch" in sys.modules:
            sys.modules["torch"].cuda.is_available()  # the driver reads the variable once, so now
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", _GPUS)


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data is not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def real_runs(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    with tarfile.open(shared / "runs.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "runs"


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """11 Imp and 10 Reg samples of unequal lengths from three tasks, a third of them with reasoning."""
    folder = tmp_path_factory.mktemp("small")
    for task in range(3):
        rows = [
            entry(n, 1.0 - 2 * (n % 2), user=f"Improve x = {n}. " * (1 + n % 7), reasoning="Try more." * (task == 0))
            for n in range(7 * task, 7 * task + 7)
        ]
        write_lines(folder / "logs" / f"task_{'abc'[task]}" / "evolution_trace.jsonl", rows)
    run("prepare", f"sources={folder / 'logs'}", f"out={folder / 'data'}")
    return folder / "data"


@pytest.fixture
def dead_proxy(monkeypatch):
    """Calls to this machine must not go through the user's proxy."""
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")


@pytest.fixture
def server():
    with StandIn() as stand_in:
        yield stand_in


@pytest.fixture
def launched(monkeypatch):
    """Steps run in this process, to save importing torch for each. The list holds their arguments."""
    commands = []

    def run_here(command, **_):
        commands.append(command[command.index("eft") + 1 :])
        try:
            run(*commands[-1])
        except UserError as error:
            print(error)
            return SimpleNamespace(returncode=1)
        return SimpleNamespace(returncode=0)

    monkeypatch.setattr(steps, "subprocess", SimpleNamespace(run=run_here))
    monkeypatch.setattr(steps.Step, "should_fork", lambda *_: False)
    return commands
