"""Finds the open file descriptors. The sandbox does not let a process list /proc/self/fd."""

from __future__ import annotations

import ctypes
import select
import struct

from .kernel import libc

_POLLFD = struct.Struct("ihh")
# `poll` takes no more descriptors at once than the limit on open files, which can be low.
_CHUNK = 128
_NO_WAIT = ctypes.create_string_buffer(16)

_size = 0
_requests = _next_descriptor = _NO_WAIT


def _grow(size: int) -> None:
    global _size, _requests, _next_descriptor
    _size = size
    requests = b"".join(_POLLFD.pack(descriptor, 0, 0) for descriptor in range(size))
    _requests = ctypes.create_string_buffer(requests, len(requests))
    _next_descriptor = ctypes.create_string_buffer(size // 8 + 8)


def _has_more() -> bool:
    """`select` ignores a descriptor past the end of the kernel's table, and leaves its bit set.

    For one within the table it fails if that is closed, and otherwise counts it or clears its bit.
    """
    _next_descriptor[_size // 8] = b"\1"
    ready = libc.select(_size + 1, None, None, _next_descriptor, _NO_WAIT)
    return bool(ready) or _next_descriptor[_size // 8] != b"\1"


def poll() -> bytes:
    """The state of every descriptor. It is quick to get and to compare, and `open_in` reads it."""
    while _has_more():
        _grow(2 * _size)
    for first in range(0, _size, _CHUNK):
        libc.poll(ctypes.byref(_requests, first * _POLLFD.size), _CHUNK, 0)
    return _requests.raw


def open_in(table: bytes) -> set[int]:
    return {number for number, _, state in _POLLFD.iter_unpack(table) if state != select.POLLNVAL}


_grow(2 * _CHUNK)
