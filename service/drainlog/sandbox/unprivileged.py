"""Run as a script by root: `unprivileged.py UID GID PROGRAM ARGS...` becomes that program, as that user.

Postgres refuses to run as root, yet its data and binaries may lie under root's mode-700 home. Opening that up would
expose it to everyone, so the program instead keeps the one Linux capability that lets it pass through directories.
"""

import ctypes
import os
import sys

CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH = 1, 2
CAPABILITY_VERSION_3 = 0x20080522
PR_SET_SECUREBITS, PR_SET_NO_NEW_PRIVS, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE = 28, 38, 47, 2
SECBIT_NO_SETUID_FIXUP = 1 << 2


def become(uid: int, gid: int) -> None:
    libc = ctypes.CDLL(None, use_errno=True)

    def check(result: int) -> None:
        if result != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def prctl(*arguments: int) -> None:
        check(libc.prctl(*map(ctypes.c_ulong, (*arguments, 0, 0, 0, 0)[:5])))

    header, sets = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)()
    check(libc.capget(header, sets))
    # By default a container's root has only the broader of the two.
    kept = CAP_DAC_READ_SEARCH if sets[0] & (1 << CAP_DAC_READ_SEARCH) else CAP_DAC_OVERRIDE
    prctl(PR_SET_SECUREBITS, SECBIT_NO_SETUID_FIXUP)  # else access(2), which Postgres calls, ignores capabilities
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    check(libc.capset(header, (ctypes.c_uint32 * 6)(*[1 << kept] * 3)))  # effective, permitted, inheritable
    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, kept)
    prctl(PR_SET_NO_NEW_PRIVS, 1)


if __name__ == "__main__":
    try:
        become(int(sys.argv[1]), int(sys.argv[2]))
    except (OSError, AttributeError) as error:  # the latter where the C library is not Linux's
        sys.exit(f"Postgres refuses root, and root cannot switch user here ({error}). Run as an ordinary user.")
    os.execv(sys.argv[3], sys.argv[3:])
