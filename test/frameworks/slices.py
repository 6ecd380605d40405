# SPDX-License-Identifier: BSD-3-Clause
"""Usage: slices.py torch|cupy LIBUCP

Sends slices of a framework's array to a second process, which checks its whole
array. Then both give their memory back, and do it again. PyTorch's array lies
in expandable segments, and the slices cross their chunks of 20 MiB.

Prints the bytes that it sent; the caller checks the route. Exits with 77 if
the framework has no memory that can be shared.
"""

import ctypes
import importlib
import multiprocessing
import os
import random
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p
from multiprocessing.connection import Connection
from typing import Any

MIB = 1 << 20
SIZE = 64 * MIB
SLICES = [(3, MIB), (19 * MIB + 1, 2 * MIB), (22 * MIB, SIZE - 23 * MIB + 5)]
ROUNDS = 2
IN_PROGRESS = 1
ALLOWED_HANDLE_TYPES = 14


def call(library: ctypes.CDLL, name: str, *arguments: Any) -> None:
    result = getattr(library, name)(*arguments) & 0xFF
    if result != 0:
        raise RuntimeError(f"{name} answered {result}")


def fields(*values: int) -> Any:
    """UCP's parameters: a mask, and the fields that it names first."""
    return (c_uint64 * 64)(*values)


class Ucp:
    def __init__(self, path: str, peer: Connection) -> None:
        self.library = ucp = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        self.context, self.worker, self.ep = c_void_p(), c_void_p(), c_void_p()
        address, length = c_void_p(), c_size_t()

        tags = fields(1, 1)
        call(ucp, "ucp_init_version", 1, 16, tags, None, byref(self.context))
        call(
            ucp, "ucp_worker_create", self.context, fields(), byref(self.worker)
        )
        call(
            ucp,
            "ucp_worker_get_address",
            self.worker,
            byref(address),
            byref(length),
        )
        peer.send(ctypes.string_at(address, length.value))
        remote = ctypes.create_string_buffer(peer.recv())
        to = fields(1, ctypes.addressof(remote))
        call(ucp, "ucp_ep_create", self.worker, to, byref(self.ep))
        ucp.ucp_tag_send_nbx.restype = ctypes.c_ssize_t
        ucp.ucp_tag_recv_nbx.restype = ctypes.c_ssize_t

    def move(self, send: bool, address: int, size: int) -> None:
        ucp, tag = self.library, c_uint64(0)
        buffer = (c_void_p(address), c_size_t(size))
        if send:
            request = ucp.ucp_tag_send_nbx(self.ep, *buffer, tag, fields())
        else:
            request = ucp.ucp_tag_recv_nbx(
                self.worker, *buffer, tag, tag, fields()
            )
        if request < 0:
            raise RuntimeError(f"posting answered {request}")
        if request > 0:
            handle = c_void_p(request)
            while ucp.ucp_request_check_status(handle) & 0xFF == IN_PROGRESS:
                ucp.ucp_worker_progress(self.worker)
            call(ucp, "ucp_request_check_status", handle)
            ucp.ucp_request_free(handle)

    def meet(self, peer: Connection) -> None:
        peer.send(None)
        while not peer.poll(0.001):
            self.library.ucp_worker_progress(self.worker)
        peer.recv()

    def close(self) -> None:
        self.library.ucp_worker_destroy(self.worker)
        self.library.ucp_cleanup(self.context)


def pattern(seed: int) -> bytes:
    block = random.Random(seed).getrandbits(8 * 999983).to_bytes(999983, "big")
    return (block * (SIZE // len(block) + 1))[:SIZE]


def expected(sent: bytes, before: bytes) -> bytearray:
    result = bytearray(before)
    for start, size in SLICES:
        result[start : start + size] = sent[start : start + size]
    return result


def rank(sends: bool, name: str, libucp: str, peer: Connection) -> None:
    framework: Any = importlib.import_module(name)
    driver = ctypes.CDLL("libcuda.so.1")

    def allocate() -> Any:
        if name == "torch":
            return framework.empty(SIZE, dtype=framework.uint8, device="cuda")
        return framework.empty(SIZE, dtype=framework.uint8)

    def address(array: Any) -> int:
        return int(array.__cuda_array_interface__["data"][0])

    def give_back() -> None:
        if name == "torch":
            framework.cuda.empty_cache()
        else:
            framework.get_default_memory_pool().free_all_blocks()

    # The first array makes the context, which UCX looks for.
    types, array = c_uint64(), allocate()
    base = c_uint64(address(array))
    call(
        driver,
        "cuPointerGetAttribute",
        byref(types),
        ALLOWED_HANDLE_TYPES,
        base,
    )
    if name == "torch" and types.value == 0:
        print("this PyTorch has no expandable segments that can be shared")
        sys.exit(77)

    ucp = Ucp(libucp, peer)
    for turn in range(ROUNDS):
        if turn > 0:
            del array
            give_back()
            array = allocate()
        sent, before = pattern(2 * turn), pattern(2 * turn + 1)
        base, size = c_uint64(address(array)), c_size_t(SIZE)
        call(driver, "cuMemcpyHtoD_v2", base, sent if sends else before, size)
        call(driver, "cuCtxSynchronize")
        for start, length in SLICES:
            ucp.move(sends, address(array[start : start + length]), length)

        if not sends:
            found = ctypes.create_string_buffer(SIZE)
            call(driver, "cuMemcpyDtoH_v2", found, base, size)
            if found.raw != expected(sent, before):
                sys.exit("wrong bytes")
        ucp.meet(peer)
    ucp.close()


def main() -> int:
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    os.environ["TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"] = "1"
    spawn = multiprocessing.get_context("spawn")
    ranks = [
        spawn.Process(
            target=rank, args=(i == 0, *sys.argv[1:3], end), daemon=True
        )
        for i, end in enumerate(spawn.Pipe())
    ]
    for process in ranks:
        process.start()

    # A rank that waits for one that has failed would wait for ever.
    while any(p.is_alive() for p in ranks) and not any(
        p.exitcode for p in ranks
    ):
        ranks[0 if ranks[0].is_alive() else 1].join(0.1)
    print("sent", ROUNDS * sum(size for _, size in SLICES))
    return next((process.exitcode for process in ranks if process.exitcode), 0)


if __name__ == "__main__":
    sys.exit(main())
