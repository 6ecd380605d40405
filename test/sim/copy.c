/* SPDX-License-Identifier: BSD-3-Clause
 * Single copies: checking them when posted, and moving their bytes later. */

#include "memory.h"
#include "queue.h"

/* Another device can copy this process's own chunks too, through the device
 * that has them. NVIDIA's tests demand that it cannot for a pool. */
static bool may_access(const sim_region_t *region, int device, bool write)
{
    uint32_t allowed;

    if (region->access == NULL) {
        return true;
    }

    allowed = write ? region->access->write : region->access->read;
    return (allowed & (1U << device)) || (!region->imported && !region->pool &&
                                          (allowed & (1U << region->device)));
}

static CUresult refuse(const sim_call_t *call, CUdeviceptr address,
                       const char *why)
{
    sim_misuse("%s at %#llx, %s", sim_call_name(call->id), address, why);
    return CUDA_ERROR_INVALID_VALUE;
}

/* An imported end decides the route; a host end comes next. */
static void note_route(sim_op_t *op, cudasim_counter_t route)
{
    op->route = (route < op->route) ? route : op->route;
}

static void note_link(sim_op_t *op, const sim_region_t *region, int device,
                      bool write)
{
    int owner = region->export ? region->export->device : region->device;

    if ((owner == device) || region->on_host ||
        (region->kind >= SIM_REGION_MANAGED)) {
        return;
    }

    if (write) {
        op->write_dropped |= (sim.settings.drop_writes[device] >> owner) & 1;
    } else {
        op->read_dropped |= (sim.settings.drop_reads[device] >> owner) & 1;
    }
}

static CUresult check_end(const sim_call_t *call, int device, sim_op_t *op,
                          bool write)
{
    CUdeviceptr address        = write ? op->dst : op->src;
    const sim_region_t *region = sim_region_find(address);
    size_t size                = op->size;

    if ((address == 0) || (address + size < address)) {
        return refuse(call, address, "which is null or wraps around");
    }

    if (!sim_address_is_device(address) &&
        (!region || (region->kind == SIM_REGION_REGISTERED))) {
        note_route(op, CUDASIM_BYTES_HOST);
        return CUDA_SUCCESS;
    }

    for (; region != NULL; region = sim_region_find(address)) {
        size_t room = region->range.base + region->range.size - address;

        if (!may_access(region, device, write)) {
            return refuse(call, address, "to which the device has no access");
        }

        note_link(op, region, device, write);
        if (region->imported) {
            note_route(op, CUDASIM_BYTES_IMPORTED);
        } else if (region->kind == SIM_REGION_PINNED) {
            note_route(op, CUDASIM_BYTES_HOST);
        }

        if (size <= room) {
            return CUDA_SUCCESS;
        }

        if (region->kind != SIM_REGION_VMM) {
            /* Inside a block it goes through, and hits the neighbour. */
            refuse(call, address, "runs past the end of the allocation");
            return (size - room <= region->slack) ? CUDA_SUCCESS
                                                  : CUDA_ERROR_INVALID_VALUE;
        }

        address += room;
        size -= room;
        if (sim_reservation_find(address) !=
            sim_reservation_find(address - 1)) {
            return refuse(call, address,
                          "runs past the end of the reservation");
        }
    }

    return refuse(call, address, "where nothing is mapped");
}

CUresult sim_copy_check(const sim_call_t *call, const sim_stream_t *stream,
                        sim_op_t *op)
{
    CUresult status;

    op->route = CUDASIM_BYTES_LOCAL;
    if (op->size == 0) {
        return CUDA_SUCCESS;
    }

    status = check_end(call, stream->ctx->device, op, true);
    if ((status == CUDA_SUCCESS) && (op->kind == SIM_OP_COPY)) {
        status = check_end(call, stream->ctx->device, op, false);
    }

    return status;
}

/* Finds the bytes at an address and cuts *size_p to those that lie together.
 * Returns false if the mapping is stale. */
static bool resolve(CUdeviceptr address, size_t *size_p, char **data_p)
{
    const sim_region_t *region;
    size_t offset, room;

    *data_p = (char *)address;
    if (!sim_address_is_device(address)) {
        return true;
    }

    region  = sim_region_overlapping(address, 1);
    offset  = address - region->range.base;
    room    = region->range.size + region->slack - offset;
    *size_p = (room < *size_p) ? room : *size_p;
    *data_p = region->data + offset;
    return !sim_region_is_stale(region);
}

CUresult sim_copy_run(const sim_op_t *op)
{
    bool stale = false;
    size_t size;

    if (op->doomed) {
        return CUDA_ERROR_ILLEGAL_ADDRESS;
    }

    for (size_t done = 0; done < op->size; done += size) {
        char *dst, *src = NULL;
        bool dst_ok, src_ok;

        size   = op->size - done;
        dst_ok = resolve(op->dst + done, &size, &dst);
        src_ok =
            (op->kind == SIM_OP_FILL) || resolve(op->src + done, &size, &src);
        stale |= !dst_ok || !src_ok;
        dst_ok &= !op->write_dropped;
        src_ok &= !op->read_dropped;
        if (dst_ok && src_ok && op->by_kernel) {
            sim_run_module_kernel(dst, src, size);
        } else if (dst_ok && src_ok && (src != NULL)) {
            memmove(dst, src, size);
        } else if (dst_ok) {
            memset(dst, src_ok ? (int)op->src : CUDASIM_POISON, size);
        }
    }

    if (op->kind == SIM_OP_COPY) {
        sim.counters[op->route] += op->size;
    }

    if (!stale) {
        return CUDA_SUCCESS;
    }

    sim_hazard(CUDASIM_STALE_COPIES,
               "a copy used memory that its exporter had lost");
    return sim.settings.stale_faults ? CUDA_ERROR_ILLEGAL_ADDRESS
                                     : CUDA_SUCCESS;
}

static bool syncs_memops(CUdeviceptr address)
{
    const sim_region_t *region = sim_region_find(address);

    /* The host must see its own memory finished in any case. */
    return !sim_address_is_device(address) || (region && region->sync_memops);
}

static CUresult post(const sim_call_t *call, sim_op_t op, CUstream handle)
{
    sim_stream_t *stream;
    CUresult status = sim_stream_get(call, handle, &stream);

    if (status == CUDA_SUCCESS) {
        status = sim_copy_check(call, stream, &op);
    }

    if ((status != CUDA_SUCCESS) || stream->capture || (op.size == 0)) {
        return status;
    }

    sim_queue_post(stream, &op);

    /* Without SYNC_MEMOPS, "synchronous" work within device memory is not. */
    if (op.synchronous &&
        ((stream->ctx->flags & CU_CTX_SYNC_MEMOPS) || syncs_memops(op.dst) ||
         ((op.kind == SIM_OP_COPY) && syncs_memops(op.src)))) {
        return sim_queue_wait(call, (sim_mark_t){stream, stream->posted});
    }

    return CUDA_SUCCESS;
}

static CUresult copy_async(const sim_call_t *call, CUdeviceptr dst,
                           CUdeviceptr src, size_t size, CUstream stream)
{
    return post(call, (sim_op_t){.dst = dst, .src = src, .size = size}, stream);
}

static CUresult copy(const sim_call_t *call, CUdeviceptr dst, CUdeviceptr src,
                     size_t size)
{
    sim_op_t op = {.dst = dst, .src = src, .size = size, .synchronous = true};

    return post(call, op, NULL);
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    SIM_CALL(cuMemcpy);
    return copy(&call, dst, src, ByteCount);
}

CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice,
                      size_t ByteCount)
{
    SIM_CALL(cuMemcpyDtoD);
    return copy(&call, dstDevice, srcDevice, ByteCount);
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
    SIM_CALL(cuMemcpyDtoH);
    return copy(&call, (uintptr_t)dstHost, srcDevice, ByteCount);
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost,
                      size_t ByteCount)
{
    SIM_CALL(cuMemcpyHtoD);
    return copy(&call, dstDevice, (uintptr_t)srcHost, ByteCount);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount,
                       CUstream hStream)
{
    SIM_CALL(cuMemcpyAsync);
    return copy_async(&call, dst, src, ByteCount, hStream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice,
                           size_t ByteCount, CUstream hStream)
{
    SIM_CALL(cuMemcpyDtoDAsync);
    return copy_async(&call, dstDevice, srcDevice, ByteCount, hStream);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice,
                           size_t ByteCount, CUstream hStream)
{
    SIM_CALL(cuMemcpyDtoHAsync);
    return copy_async(&call, (uintptr_t)dstHost, srcDevice, ByteCount, hStream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost,
                           size_t ByteCount, CUstream hStream)
{
    SIM_CALL(cuMemcpyHtoDAsync);
    return copy_async(&call, dstDevice, (uintptr_t)srcHost, ByteCount, hStream);
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N)
{
    SIM_CALL(cuMemsetD8);
    sim_op_t op = {.kind = SIM_OP_FILL, .dst = dstDevice, .src = uc, .size = N};

    op.synchronous = true;
    return post(&call, op, NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N,
                         CUstream hStream)
{
    SIM_CALL(cuMemsetD8Async);
    sim_op_t op = {.kind = SIM_OP_FILL, .dst = dstDevice, .src = uc, .size = N};

    return post(&call, op, hStream);
}

/* No network card writes to this memory, so there is nothing to wait for. */
CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope)
{
    SIM_CALL(cuFlushGPUDirectRDMAWrites);

    (void)target;
    (void)scope;
    return call.status;
}

SIM_ALIAS(cuMemcpy_ptds, cuMemcpy);
SIM_ALIAS(cuMemcpyDtoD_v2_ptds, cuMemcpyDtoD);
SIM_ALIAS(cuMemcpyDtoH_v2_ptds, cuMemcpyDtoH);
SIM_ALIAS(cuMemcpyHtoD_v2_ptds, cuMemcpyHtoD);
SIM_ALIAS(cuMemsetD8_v2_ptds, cuMemsetD8);
SIM_ALIAS(cuMemcpyAsync_ptsz, cuMemcpyAsync);
SIM_ALIAS(cuMemcpyDtoDAsync_v2_ptsz, cuMemcpyDtoDAsync);
SIM_ALIAS(cuMemcpyDtoHAsync_v2_ptsz, cuMemcpyDtoHAsync);
SIM_ALIAS(cuMemcpyHtoDAsync_v2_ptsz, cuMemcpyHtoDAsync);
SIM_ALIAS(cuMemsetD8Async_ptsz, cuMemsetD8Async);
