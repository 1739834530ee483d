"""System calls that the standard library does not offer. The host builds what they apply."""

from __future__ import annotations

import ctypes
import errno
import os
import struct

# PyDLL keeps the interpreter lock through a call, which a fork needs.
libc = ctypes.PyDLL(None, use_errno=True)

_SYS_CLONE, _SYS_SECCOMP = {"x86_64": (56, 317), "aarch64": (220, 277)}[os.uname().machine]
_SYS_LANDLOCK_RESTRICT_SELF = 446
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS, _PR_GET_TID_ADDRESS = 36, 38, 40
_RLIMIT_FSIZE, _RLIMIT_CORE = 1, 4
_CAPABILITY_VERSION_3 = 0x20080522
_SECCOMP_SET_MODE_FILTER = 1
_SECCOMP_NEW_LISTENER, _SECCOMP_WAIT_KILLABLE_RECV = 8, 32
_CLONE_PARENT, _CLONE_CHILD_CLEARTID, _CLONE_CHILD_SETTID = 0x8000, 0x200000, 0x1000000
_SIGCHLD = 17


def _call(function: str, *arguments: int | bytes, purpose: str = "") -> int:
    words = [ctypes.c_long(word) if isinstance(word, int) else word for word in arguments]
    result: int = getattr(libc, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{purpose or function}: {os.strerror(number)}")
    return result


def adopt_orphans(adopt: bool = True) -> None:
    purpose = "becoming a subreaper, without which a script's processes could not all be ended"
    _call("prctl", _PR_SET_CHILD_SUBREAPER, adopt, 0, 0, 0, purpose=purpose)


def limit_files(size: int) -> None:
    for resource, limit in (_RLIMIT_FSIZE, size), (_RLIMIT_CORE, 0):
        limits = struct.pack("QQ", limit, limit)
        # It fails only where the host's own limit is lower, and that one then holds.
        libc.setrlimit(resource, limits)


def drop_privileges() -> None:
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24))


def restrict_files(ruleset: int) -> None:
    _call("syscall", _SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, purpose="Landlock")


def filter_calls(program: bytes, brokered: bool = False) -> int:
    """Installs a seccomp filter. A brokered one returns the descriptor that the host listens on."""
    code = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))

    def install(flags: int) -> int:
        mode = _SECCOMP_SET_MODE_FILTER
        return _call("syscall", _SYS_SECCOMP, mode, flags, header, purpose="seccomp")

    try:
        return install(_SECCOMP_NEW_LISTENER | _SECCOMP_WAIT_KILLABLE_RECV if brokered else 0)
    except OSError as error:
        if brokered and error.errno == errno.EINVAL:
            # Kernels such as RHEL 9's lack the second flag. It only makes EINTR rarer.
            return install(_SECCOMP_NEW_LISTENER)
        if error.errno == errno.EBUSY:
            error.strerror = "seccomp: the host already has a listener, and there can be only one"
        raise


def is_glibc() -> bool:
    return hasattr(libc, "gnu_get_libc_version")


def _thread_id_address() -> int:
    """Where the C library keeps this thread's id, or 0 if that is not known."""
    address = ctypes.c_void_p()
    libc.prctl(_PR_GET_TID_ADDRESS, ctypes.byref(address), 0, 0, 0)
    known = address.value and ctypes.c_int.from_address(address.value).value == os.getpid()
    return address.value or 0 if known else 0


_THREAD_ID = _thread_id_address()


def fork_sibling(threaded: bool) -> bool:
    """Forks a child of this process's parent, and returns True in it.

    A child of our own would hang a script's `os.wait()`. Python's fork hooks stay out of it: the
    copy continues this process, so `random` must not be seeded again.
    """
    if _THREAD_ID and not threaded:
        flags = _CLONE_PARENT | _CLONE_CHILD_SETTID | _CLONE_CHILD_CLEARTID | _SIGCHLD
        # The address goes in both places where an architecture may expect it.
        return _call("syscall", _SYS_CLONE, flags, 0, 0, _THREAD_ID, _THREAD_ID) == 0
    # An allocator's background thread needs the C library's fork handlers, at thrice the cost.
    adopt_orphans(False)
    try:
        middle = _call("fork")
        if middle == 0:
            if libc.fork() != 0:
                os._exit(0)
            return True
        reap(middle)
        return False
    finally:
        adopt_orphans()


def fork(with_hooks: bool) -> int:
    """Python's fork hooks write to a tenth of all the pages that an idle session has."""
    return os.fork() if with_hooks else _call("fork")


def stop_pool_threads() -> None:
    """Runs the fork handlers, in which libraries such as OpenBLAS end their idle threads."""
    child = os.fork()
    if child == 0:
        os._exit(0)
    reap(child)


def reap(child: int) -> None:
    try:
        os.waitpid(child, 0)
    except ChildProcessError:  # A script's own SIGCHLD handling got there first.
        pass
