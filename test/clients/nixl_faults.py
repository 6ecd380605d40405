# SPDX-License-Identifier: BSD-3-Clause
"""Usage: python nixl_faults.py FAULT [LIBUCP]

A reader meets a fault of the owner's, or of the driver's. In each of ROUNDS
it first reads SIZE bytes, and compares them.

  killed   the owner is killed; the next read must raise REMOTE_DISCONNECT
  paused   the owner of VMM memory is stopped for 3 s during the handshake
  refused  the simulated driver refuses the handshake's first open
  reset    the owner resets its device; the next read must fail
  freed    the owner frees its buffer; the next read must fail

Given a LIBUCP, the owner first opens a context of that other UCX.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
from ctypes import byref, c_size_t, c_uint64
from multiprocessing.connection import Connection
from typing import Any

from cuda_array import DeviceArray, call, pattern, use_first_gpu
from nixl_transfer import SIZE, open_other_ucx, start

FAULT = sys.argv[1]
ROUNDS = 2 if FAULT == "killed" else 1


def map_vmm(buffer: DeviceArray) -> None:
    pinned_by_fd_on_device = (ctypes.c_int * 8)(1, 1, 1, 0)
    read_write_on_device = (ctypes.c_int * 3)(1, 0, 3)
    address, chunk, size, zero = c_uint64(), c_uint64(), buffer.size, c_uint64()

    call("cuMemAddressReserve", byref(address), size, zero, zero, zero)
    call("cuMemCreate", byref(chunk), size, pinned_by_fd_on_device, zero)
    call("cuMemMap", address, size, zero, chunk, zero)
    call("cuMemSetAccess", address, size, read_write_on_device, c_size_t(1))
    buffer.address = address


def own(reader: Connection, name: str, seed: int) -> None:
    for libucp in sys.argv[2:]:
        use_first_gpu()
        open_other_ucx(libucp)
    agent, cache = start(name)
    if FAULT == "paused":
        map_vmm(cache)
        agent.register_memory([(cache.address.value, SIZE, 0, "")], "VRAM")
    cache.upload(pattern(seed, SIZE))
    reader.send((agent.get_agent_metadata(), cache.address.value))
    reader.recv()
    if FAULT == "reset":
        call("cuDevicePrimaryCtxReset_v2", 0)
    else:
        cache.free()
    reader.send("gone")
    reader.recv()  # Until it is killed.


def read(agent: Any, local: int, peer: str, remote: int, size: int) -> str:
    """Returns DONE, or the name of the exception."""
    mine = agent.get_xfer_descs([(local, size, 0)], "VRAM")
    theirs = agent.get_xfer_descs([(remote, size, 0)], "VRAM")
    handle = agent.initialize_xfer("READ", mine, theirs, peer)
    try:
        state = agent.transfer(handle)
        while state == "PROC":
            state = agent.check_xfer_state(handle)
    except Exception as error:  # NIXL's have no base class of their own.
        state = type(error).__name__
    agent.release_xfer_handle(handle)
    return str(state)


def play(agent: Any, cache: DeviceArray, seed: int) -> None:
    context = multiprocessing.get_context("spawn")
    pipe, far = context.Pipe()
    name = f"owner{seed}"
    owner = context.Process(target=own, args=(far, name, seed), daemon=True)
    owner.start()
    far.close()
    metadata, remote = pipe.recv()
    if FAULT == "paused" and owner.pid:
        os.kill(owner.pid, signal.SIGSTOP)
        threading.Timer(3, os.kill, (owner.pid, signal.SIGCONT)).start()
    agent.add_remote_agent(metadata)

    state = read(agent, cache.address.value, name, remote, SIZE)
    if state != "DONE" or cache.download() != pattern(seed, SIZE):
        sys.exit(f"the first read ended as {state}, or with wrong bytes")

    if FAULT == "killed":
        owner.kill()
        owner.join()
    elif FAULT in ("reset", "freed"):
        pipe.send("end it")
        pipe.recv()
    if FAULT in ("killed", "reset", "freed"):
        size = 4096 if seed % 2 else SIZE
        state = read(agent, cache.address.value, name, remote, size)
        wanted = "RemoteDisconnect" if FAULT == "killed" else "Error"
        if wanted not in state:
            sys.exit(f"the read after the fault ended as {state}")
    owner.kill()
    owner.join()


def main() -> None:
    if FAULT == "refused":
        os.environ["CUDASIM_FAIL"] = "cuIpcOpenMemHandle:1:0:999"
    # With a progress thread NIXL would notice a death before cuda_safe does,
    # and 1.3 would close the endpoint under the read that is being posted.
    agent, cache = start("reader", has_thread=FAULT != "killed")
    for seed in range(ROUNDS):
        play(agent, cache, seed)


if __name__ == "__main__":
    main()
