# SPDX-License-Identifier: BSD-3-Clause
"""Usage: python nixl_arena.py node|gpu

An owner on another simulated node, or on another GPU, registers an arena of
CHUNKS fabric chunks, the last of which it maps only after the handshake. The
reader compares a block of each. Then the owner is killed, and its memory must
come back while the idle reader still holds the key.

Run it as root of network and mount namespaces of its own.
"""

import ctypes
import multiprocessing
import os
import subprocess
import sys
import time
import uuid
from ctypes import byref, c_size_t, c_uint64
from multiprocessing.connection import Connection
from pathlib import Path

from cuda_array import call, pattern, use_first_gpu
from nixl_transfer import start

CHUNK, CHUNKS, BLOCK = 2 << 20, 200, 4096
ZERO = c_uint64(0)


def add_chunk(arena: int, index: int) -> None:
    pinned_by_fabric_on_device = (ctypes.c_int * 8)(1, 8, 1, 0)
    read_write_on_device = (ctypes.c_int * 3)(1, 0, 3)
    address = c_uint64(arena + index * CHUNK)
    chunk, size = c_uint64(), c_size_t(CHUNK)

    call("cuMemCreate", byref(chunk), size, pinned_by_fabric_on_device, ZERO)
    call("cuMemMap", address, size, ZERO, chunk, ZERO)
    call("cuMemRelease", chunk)
    call("cuMemSetAccess", address, size, read_write_on_device, c_size_t(1))
    call("cuMemcpyHtoD_v2", address, pattern(index, BLOCK), c_size_t(BLOCK))
    call("cuCtxSynchronize")


def own(reader: Connection) -> None:
    agent, cache = start("owner")
    plain = [(cache.address.value, cache.size.value, 0, "")]
    agent.deregister_memory(agent.get_reg_descs(plain, "VRAM"))
    arena, size = c_uint64(), c_size_t(CHUNKS * CHUNK)
    call("cuMemAddressReserve", byref(arena), size, ZERO, ZERO, ZERO)
    for index in range(CHUNKS - 1):
        add_chunk(arena.value, index)
    agent.register_memory([(arena.value, size.value, 0, "")], "VRAM")
    reader.send((agent.get_agent_metadata(), arena.value))
    reader.recv()
    add_chunk(arena.value, CHUNKS - 1)
    reader.send("grown")
    reader.recv()  # Until it is killed.


def watch(reader: Connection) -> None:
    """Tells how much of the owner's GPU is in use, whenever it is asked."""
    free, total = c_size_t(), c_size_t()
    use_first_gpu()
    while reader.recv():
        call("cuMemGetInfo_v2", byref(free), byref(total))
        reader.send(total.value - free.value)


def start_apart(role: str) -> tuple[subprocess.Popen[bytes], Connection]:
    # UCX tells nodes apart by their boot ids.
    script = 'mount --bind boot_id /proc/sys/kernel/random/boot_id && exec "$@"'
    places = {
        "node": ["CUDASIM_NODE=1", "unshare", "-m", "sh", "-c", script, "sh"],
        "gpu": ["CUDA_VISIBLE_DEVICES=1,0"],
    }
    near, far = multiprocessing.Pipe()
    program = [sys.executable, "-B", __file__, role, str(far.fileno())]
    process = subprocess.Popen(
        ["env", *places[sys.argv[1]], *program], pass_fds=[far.fileno()]
    )
    far.close()
    return process, near


def make_network() -> None:
    """Loopback does not reach another node, so TCP needs a device."""
    for command in (
        "mount -t sysfs sysfs /sys",
        "ip link add name cable type veth peer name spare",
        "ip address add 192.0.2.1/24 dev cable",
        *(f"ip link set dev {name} up" for name in ("lo", "spare", "cable")),
    ):
        subprocess.run(command.split(), check=True)
    while Path("/sys/class/net/cable/operstate").read_text() != "up\n":
        time.sleep(0.01)
    os.environ["UCX_NET_DEVICES"] = "cable"


def main() -> None:
    make_network()
    Path("boot_id").write_text(f"{uuid.uuid4()}\n")
    watching, watcher = start_apart("watch")

    def used() -> int:
        watcher.send(True)
        return int(watcher.recv())

    before = used()
    owning, owner = start_apart("own")
    agent, cache = start("reader")
    metadata, arena = owner.recv()
    agent.add_remote_agent(metadata)
    owner.send("grow")
    owner.recv()

    mine, theirs = (
        agent.get_xfer_descs(
            [(base + index * stride, BLOCK, 0) for index in range(CHUNKS)],
            "VRAM",
        )
        for base, stride in ((cache.address.value, BLOCK), (arena, CHUNK))
    )
    handle = agent.initialize_xfer("READ", mine, theirs, "owner")
    state = agent.transfer(handle)
    while state == "PROC":
        state = agent.check_xfer_state(handle)
    agent.release_xfer_handle(handle)
    expected = b"".join(pattern(index, BLOCK) for index in range(CHUNKS))
    if state != "DONE" or not cache.download().startswith(expected):
        sys.exit(f"the read ended as {state}, without the right bytes")

    if used() - before < CHUNKS * CHUNK:
        sys.exit("the watcher does not see the owner's GPU")
    owning.kill()
    owning.wait()
    killed = time.monotonic()
    while (held := used() - before) > 0:
        if time.monotonic() > killed + 40:
            sys.exit(f"{held} bytes of the dead owner are still held")
        time.sleep(0.01)
    print(f"all memory came back in {time.monotonic() - killed:.2f} s")
    watcher.send(False)
    watching.wait()


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main()
    else:
        {"own": own, "watch": watch}[sys.argv[1]](Connection(int(sys.argv[2])))
