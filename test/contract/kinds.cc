/* SPDX-License-Identifier: BSD-3-Clause
 * Shares memory of each kind. */

#include "kinds.h"

namespace contract
{

static CUdeviceptr share_plain(const Peer &peer)
{
    const CUdeviceptr address = allocate(LARGE);

    fill(address, CHUNK, 1);
    peer.send(ipc_handle(address));
    return address;
}

static CUdeviceptr share_chunk(const Peer &peer)
{
    const Chunk chunk         = create_chunk(LARGE);
    const CUdeviceptr address = map_chunk(chunk, LARGE);

    fill(address, CHUNK, 1);
    peer.send_fd(export_chunk(chunk));
    CU(cuMemRelease(chunk));
    return address;
}

static CUdeviceptr import_mapped_chunk(const Peer &peer)
{
    const Chunk chunk         = import_chunk(peer.receive_fd());
    const CUdeviceptr address = map_chunk(chunk, LARGE);

    CU(cuMemRelease(chunk));
    return address;
}

static CUresult unmap(CUdeviceptr address)
{
    return cuMemUnmap(address, LARGE);
}

static CUdeviceptr share_pooled(const Peer &peer)
{
    CUmemoryPool pool         = create_pool();
    const CUdeviceptr address = pool_allocate(pool, LARGE);

    fill(address, CHUNK, 1);
    send_pool(peer, pool);
    peer.send(pool_export(address));
    return address;
}

static CUdeviceptr import_pooled(const Peer &peer)
{
    CUmemoryPool pool = receive_pool(peer);

    return pool_import(pool, peer.receive<CUmemPoolPtrExportData>());
}

const Kind PLAIN = {"plain", share_plain, open_from, cuMemFree,
                    cuIpcCloseMemHandle};
const Kind VMM   = {"vmm", share_chunk, import_mapped_chunk, unmap, unmap};
const Kind POOL  = {"pool", share_pooled, import_pooled, cuMemFree, cuMemFree};

void Kind::as_importer(const std::function<void(CUdeviceptr)> &body) const
{
    run({[&](const Peer &peer) {
             use_device();
             share(peer);
             peer.wait_for_exit();
         },
         [&](const Peer &peer) {
             use_device();
             const CUdeviceptr address = import(peer);
             ASSERT_TRUE(holds(address, CHUNK, 1));
             body(address);
         }});
}

void PrintTo(const Kind &kind, std::ostream *out)
{
    *out << kind.name;
}

} // namespace contract
