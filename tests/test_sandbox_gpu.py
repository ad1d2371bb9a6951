"""A GPU inside confinement."""

import pytest

from eft.sandbox.job import Access
from tests.confined import call, call_in_altered_server

pytestmark = pytest.mark.gpu

TORCH = """
    import torch
    product = torch.ones(64, 64, device="cuda") @ torch.ones(64, 64).pin_memory().cuda()
    return product.sum().item()
"""
TRITON = """
    global tl
    import torch, triton
    import triton.language as tl

    @triton.jit
    def double(source, target, SIZE: tl.constexpr):
        offsets = tl.arange(0, SIZE)
        tl.store(target + offsets, 2 * tl.load(source + offsets))

    source = torch.arange(8.0, device="cuda")
    target = torch.empty_like(source)
    double[(1,)](source, target, SIZE=8)
    return target.sum().item()
"""
# As evaluators of kernels run them.
IN_A_CHILD = """
    code = "import torch; print(torch.ones(3, device='cuda').sum().item())"
    return float(subprocess.check_output([sys.executable, "-c", code], start_new_session=True))
"""
GRANTED = {"timeout": 180, "access": Access(gpu=True), "gpu": True}
LOG_HELD_CALLS = """
from eft.sandbox import mediator
decide = mediator.Mediator.decide
def logged(self, name, call):
    with open({log!r}, "a") as log:
        if name == "openat":
            print("open", mediator._path_if_readable(call, call.arguments[1]), call.arguments[2] & 3, file=log)
        try:
            return decide(self, name, call)
        except (mediator.Denied, OSError) as error:
            print("failed", name, repr(error), file=log)
            raise
mediator.Mediator.decide = logged
"""
TRY_TO_OPEN = """
    import shlex
    denied = []
    for path, mode in {paths!r}:
        try:
            os.close(os.open(path, int(mode)))
        except PermissionError:
            denied.append(path)
        except OSError:
            pass
    status = [line for line in open("/proc/self/status") if line.startswith(("Uid", "Seccomp", "CapEff"))]
    code = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    cuda = subprocess.getoutput("python -c " + shlex.quote(code))
    return denied, status, cuda, dict(os.environ)
"""


def diagnosis(body, log):
    """What a failing program does unconfined, and the calls and files that it is denied."""
    (unconfined,) = call(body, confine=False, **GRANTED)
    call_in_altered_server(LOG_HELD_CALLS.format(log=str(log)), body, **GRANTED)
    lines = sorted(set(log.read_text().splitlines()))
    paths = [line.split()[1:] for line in lines if line.startswith("open /") and len(line.split()) == 3]
    (tried,) = call(TRY_TO_OPEN.format(paths=paths), **GRANTED)
    system = [path for path, _ in paths if path.startswith(("/dev", "/proc", "/sys"))]
    failed = [line for line in lines if line.startswith("failed")]
    return f"unconfined: {unconfined}\ncalls: {failed}\nopened: {system}\ndenied files, status, cuInit: {tried}"


@pytest.mark.parametrize(
    ("body", "expected"), [(TORCH, 64**3), (TRITON, 56), (IN_A_CHILD, 3)], ids=["torch", "triton", "in a child"]
)
def test_a_program_runs_on_a_granted_gpu(body, expected, tmp_path):
    (outcome,) = call(body, **GRANTED)
    if outcome.value != expected:
        pytest.fail(f"{outcome}\n{diagnosis(body, tmp_path / 'log')}", pytrace=False)


def test_a_granted_gpu_opens_nothing_else(tmp_path):
    (secret := tmp_path / "secret").touch()
    outcomes = call(f"open({str(secret)!r})", "socket.socket()", **GRANTED)
    assert all(outcome.error.startswith("PermissionError") for outcome in outcomes), outcomes


@pytest.mark.parametrize(("needed", "allowed"), [(True, False), (False, True)])
def test_without_both_the_need_and_the_consent_there_is_no_gpu(needed, allowed):
    bodies = TORCH, "os.open('/dev/nvidiactl', os.O_RDWR)"
    torch, device = call(*bodies, timeout=180, access=Access(gpu=needed), gpu=allowed)
    assert "sandbox.gpu=true" in str(torch.error), torch
    assert str(device.error).startswith("PermissionError"), device
