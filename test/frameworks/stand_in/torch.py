# SPDX-License-Identifier: BSD-3-Clause
"""What slices.py uses of PyTorch, so that contrib/test need not install 6 GB.

As in expandable segments, a tensor lies on chunks of 20 MiB in a far larger
reservation, and emptying the cache unmaps them. With MISPLACE in the
environment, every slice starts one byte late.
"""

import ctypes
import os
from ctypes import byref, c_size_t, c_uint64
from typing import Any

from slices import call

CHUNK = 20 << 20
uint8 = "uint8"

driver = ctypes.CDLL("libcuda.so.1")
base = c_uint64()
mapped: list[c_uint64] = []


class Tensor:
    def __init__(self, address: int) -> None:
        self.address = address
        self.__cuda_array_interface__ = {"data": (address, False)}

    def __getitem__(self, part: Any) -> "Tensor":
        return Tensor(self.address + part.start + ("MISPLACE" in os.environ))


class cuda:
    @staticmethod
    def empty_cache() -> None:
        while mapped:
            call(driver, "cuMemUnmap", mapped.pop(), c_size_t(CHUNK))


def empty(size: int, dtype: str, device: str) -> Tensor:
    zero, length = c_uint64(0), c_size_t(CHUNK)
    pinned_by_fd_on_device = (ctypes.c_int * 8)(1, 1, 1, 0)
    read_write_on_device = (ctypes.c_int * 3)(1, 0, 3)

    if base.value == 0:
        context = ctypes.c_void_p()
        call(driver, "cuInit", 0)
        call(driver, "cuDevicePrimaryCtxRetain", byref(context), 0)
        call(driver, "cuCtxSetCurrent", context)
        call(
            driver,
            "cuMemAddressReserve",
            byref(base),
            c_size_t(400 * CHUNK),
            zero,
            zero,
            zero,
        )

    for offset in range(0, size, CHUNK):
        chunk, address = c_uint64(), c_uint64(base.value + offset)
        call(
            driver,
            "cuMemCreate",
            byref(chunk),
            length,
            pinned_by_fd_on_device,
            zero,
        )
        call(driver, "cuMemMap", address, length, zero, chunk, zero)
        call(driver, "cuMemRelease", chunk)
        call(
            driver,
            "cuMemSetAccess",
            address,
            length,
            read_write_on_device,
            c_size_t(1),
        )
        mapped.append(address)
    return Tensor(base.value)
