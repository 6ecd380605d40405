# SPDX-License-Identifier: BSD-3-Clause
"""Two ucxx processes exchange GPU buffers, and compare each byte.

Usage: python ucxx_transfer.py BYTES

As Dask does, the program sets its own list of transports, with stock's name.
"""

import asyncio
import multiprocessing
import sys
from multiprocessing.connection import Connection

from cuda_array import DeviceArray, pattern, use_first_gpu


async def exchange(pipe: Connection, rank: int, size: int) -> None:
    import ucxx

    use_first_gpu()
    ucxx.init(options={"TLS": "tcp,cuda_copy,cuda_ipc"})
    pipe.send(bytes(ucxx.get_worker_address()))
    address = ucxx.get_ucx_address_from_buffer(pipe.recv())
    peer = await ucxx.create_endpoint_from_worker_address(address)

    outgoing, incoming = DeviceArray(size), DeviceArray(size)
    outgoing.upload(pattern(rank, size))
    await asyncio.gather(
        peer.send(outgoing, tag=rank, force_tag=True),
        ucxx.recv(incoming, tag=1 - rank),
    )
    if incoming.download() != pattern(1 - rank, size):
        sys.exit(f"rank {rank}: wrong bytes")

    pipe.send("done")
    while not pipe.poll():
        await asyncio.sleep(0.01)


def take_part(pipe: Connection, rank: int, size: int) -> None:
    asyncio.run(exchange(pipe, rank, size))


def main() -> None:
    size = int(sys.argv[1])
    context = multiprocessing.get_context("spawn")
    near, far = context.Pipe()
    other = context.Process(target=take_part, args=(far, 1, size), daemon=True)
    other.start()
    far.close()
    take_part(near, 0, size)
    other.join()
    sys.exit(other.exitcode)


if __name__ == "__main__":
    main()
