"""Giving up root's privileges.

The kernel exempts user 0 from the limit on processes, so under root a confined process becomes `nobody`. It keeps the
one capability to pass over files' permissions, since root's Python is often under /root. Landlock still decides what
it may open.
"""

import ctypes
import errno
import os

_NOBODY = 65534
_DAC_OVERRIDE, _FOWNER, _KILL, _SETUID = 1, 3, 5, 7
_NEEDED = sum(1 << capability for capability in (_DAC_OVERRIDE, _FOWNER, _KILL, _SETUID))
_CAPABILITY_VERSION_3 = 0x20080522
_PR_SET_DUMPABLE, _PR_SET_KEEPCAPS, _PR_SET_SECUREBITS, _PR_CAP_AMBIENT = 4, 8, 28, 47
_AMBIENT_RAISE = 2
_NO_SETUID_FIXUP = 1 << 2

_LIBC = ctypes.CDLL(None, use_errno=True)
_Header = ctypes.c_uint32 * 2
_Sets = ctypes.c_uint32 * 6  # effective, permitted and inheritable; the low words, then the high


def drop() -> None:
    """For a confined process."""
    if _become_nobody():
        kept = 1 << _DAC_OVERRIDE
        _set_capabilities(_Sets(kept, kept, kept))
        _LIBC.prctl(_PR_CAP_AMBIENT, _AMBIENT_RAISE, _DAC_OVERRIDE, 0, 0)  # so that it survives exec
        _LIBC.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)  # a change of user closes its /proc folder to the broker
    else:
        _set_capabilities(_Sets())


def match_confined_user() -> None:
    """For the broker, which keeps its capabilities. Docker's root may look only into processes of its own user."""
    _become_nobody()


def _become_nobody() -> bool:
    """Change user and keep all capabilities, if this is root and it can."""
    if os.getuid() != 0:
        return False
    capabilities = _Sets()
    _LIBC.capget(_Header(_CAPABILITY_VERSION_3, 0), capabilities)
    if capabilities[0] & _NEEDED != _NEEDED:
        return False
    _LIBC.prctl(_PR_SET_SECUREBITS, _NO_SETUID_FIXUP, 0, 0, 0)  # so that access() agrees with open()
    _LIBC.prctl(_PR_SET_KEEPCAPS, 1, 0, 0, 0)
    try:
        os.setresuid(_NOBODY, _NOBODY, _NOBODY)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False  # the root of a rootless container has no other user, and is not exempt
    _set_capabilities(capabilities)
    return True


def _set_capabilities(sets: ctypes.Array[ctypes.c_uint32]) -> None:
    if _LIBC.capset(_Header(_CAPABILITY_VERSION_3, 0), sets):
        raise OSError(ctypes.get_errno(), "cannot drop capabilities")
