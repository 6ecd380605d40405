# SPDX-License-Identifier: BSD-3-Clause
"""Usage: memory_type.py LIBUCP

Prints what a privately opened UCP takes a GPU buffer for. UCP learns that from
UCM's CUDA module, so "host" means that the module was not loaded.
"""

import ctypes
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

SIZE = 1 << 20
FIELD_FEATURES, FEATURE_TAG = 1, 1
FIELDS_ADDRESS_AND_LENGTH = 3
FIELD_MEM_TYPE = 4


def call(function: "ctypes._NamedFuncPointer", *arguments: object) -> None:
    if function(*arguments) != 0:
        sys.exit(f"{function.__name__} failed")


def words(*values: int) -> "ctypes.Array[c_uint64]":
    """A parameter block whose later members are zero."""
    return (c_uint64 * 32)(*values)


def main() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    primary, context, memh = c_void_p(), c_void_p(), c_void_p()
    buffer = c_uint64()
    call(cuda.cuInit, 0)
    call(cuda.cuDevicePrimaryCtxRetain, byref(primary), 0)
    call(cuda.cuCtxSetCurrent, primary)

    ucp = ctypes.CDLL(sys.argv[1], ctypes.RTLD_LOCAL)
    features = words(FIELD_FEATURES, FEATURE_TAG)
    call(ucp.ucp_init_version, 1, 16, features, None, byref(context))
    call(cuda.cuMemAlloc_v2, byref(buffer), c_size_t(SIZE))
    where = words(FIELDS_ADDRESS_AND_LENGTH, buffer.value, SIZE)
    call(ucp.ucp_mem_map, context, where, byref(memh))

    attributes = words(FIELD_MEM_TYPE)
    call(ucp.ucp_mem_query, memh, attributes)
    print(["host", "cuda"][attributes[3] & 0xFF])
    call(ucp.ucp_mem_unmap, context, memh)
    ucp.ucp_cleanup(context)


if __name__ == "__main__":
    main()
