# SPDX-License-Identifier: BSD-3-Clause
"""Usage: pack_twice.py LIBUCP...

Opens a context of each libucp, and packs a key with the last. Then frees that
memory, still registered, gets new memory at its address, and packs again.
"""

import ctypes
import sys
from ctypes import byref, c_size_t, c_uint64, c_void_p

from memory_type import (
    FEATURE_TAG,
    FIELD_FEATURES,
    FIELDS_ADDRESS_AND_LENGTH,
    SIZE,
    call,
    words,
)


def pack(ucp: ctypes.CDLL, context: c_void_p, memh: c_void_p) -> None:
    key = c_void_p()
    call(ucp.ucp_rkey_pack, context, memh, byref(key), byref(c_size_t()))
    ucp.ucp_rkey_buffer_release(key)


def main() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    primary, memh, old, new = c_void_p(), c_void_p(), c_uint64(), c_uint64()
    call(cuda.cuInit, 0)
    call(cuda.cuDevicePrimaryCtxRetain, byref(primary), 0)
    call(cuda.cuCtxSetCurrent, primary)

    opened = [(ctypes.CDLL(path), c_void_p()) for path in sys.argv[1:]]
    features = words(FIELD_FEATURES, FEATURE_TAG)
    for ucp, context in opened:
        call(ucp.ucp_init_version, 1, 16, features, None, byref(context))

    ucp, context = opened[-1]
    call(cuda.cuMemAlloc_v2, byref(old), c_size_t(SIZE))
    where = words(FIELDS_ADDRESS_AND_LENGTH, old.value, SIZE)
    call(ucp.ucp_mem_map, context, where, byref(memh))
    pack(ucp, context, memh)
    call(cuda.cuMemFree_v2, old)
    call(cuda.cuMemAlloc_v2, byref(new), c_size_t(SIZE))
    if new.value != old.value:
        sys.exit("the driver gave another address")
    pack(ucp, context, memh)

    call(ucp.ucp_mem_unmap, context, memh)
    for ucp, context in opened:
        ucp.ucp_cleanup(context)


main()
