/* SPDX-License-Identifier: BSD-3-Clause
 * Batches of copies, which keep no order among themselves. */

#include "queue.h"

typedef struct {
    const CUdeviceptr *dsts, *srcs;
    const size_t *sizes;
    size_t count;
    const CUmemcpyAttributes *attrs;
    const size_t *attr_starts;
    size_t attr_count;
} batch_t;

typedef struct {
    CUdeviceptr start, end;
    bool written;
} span_t;

/* Kept between batches, so that a steady stream of them allocates nothing. */
static sim_op_t *ops;
static span_t *spans;
static size_t capacity;

static void reserve(size_t count)
{
    if (count > capacity) {
        free(ops);
        free(spans);
        capacity = (count < 256) ? 256 : count;
        ops      = sim_calloc(capacity, sizeof(*ops));
        spans    = sim_calloc(2 * capacity, sizeof(*spans));
    }
}

/* Shell sort, because qsort() allocates. */
static void sort_spans(size_t count)
{
    size_t gap = count;

    while (gap > 1) {
        gap = (gap < 5) ? 1 : (gap * 5 / 11);
        for (size_t i = gap; i < count; i++) {
            span_t span = spans[i];
            size_t j    = i;

            for (; (j >= gap) && (spans[j - gap].start > span.start);
                 j -= gap) {
                spans[j] = spans[j - gap];
            }

            spans[j] = span;
        }
    }
}

/* Threads that store equal bytes to one place leave those bytes, in any order.
 * The batch call promises nothing of the kind. */
static bool is_repeated_by_kernel(const sim_op_t *op)
{
    for (const sim_op_t *other = ops; op->by_kernel && (other < op); other++) {
        if ((other->dst == op->dst) && (other->src == op->src) &&
            (other->size == op->size)) {
            return true;
        }
    }

    return false;
}

static bool has_dependent_copies(size_t count)
{
    CUdeviceptr used_end = 0, written_end = 0;
    size_t used = 0;

    for (const sim_op_t *op = ops; op < ops + count; op++) {
        if (!is_repeated_by_kernel(op)) {
            spans[used++] = (span_t){op->dst, op->dst + op->size, true};
            spans[used++] = (span_t){op->src, op->src + op->size, false};
        }
    }

    sort_spans(used);
    for (const span_t *span = spans; span < spans + used; span++) {
        if (span->start < (span->written ? used_end : written_end)) {
            return true;
        }

        used_end    = (span->end > used_end) ? span->end : used_end;
        written_end = span->written ? span->end : written_end;
    }

    return false;
}

static bool attributes_are_valid(const batch_t *batch)
{
    for (size_t i = 0; i < batch->attr_count; i++) {
        unsigned order = batch->attrs[i].srcAccessOrder;
        size_t start   = batch->attr_starts[i];

        if ((order < CU_MEMCPY_SRC_ACCESS_ORDER_STREAM) ||
            (order > CU_MEMCPY_SRC_ACCESS_ORDER_ANY) ||
            (start >= batch->count) ||
            ((i == 0) ? (start != 0) : (start <= batch->attr_starts[i - 1]))) {
            return false;
        }
    }

    return batch->attr_count > 0;
}

/* Sattolo's shuffle leaves no copy in its place. The seed is fixed. */
static void scramble(size_t count)
{
    static uint64_t state;

    for (size_t i = count - 1; i > 0; i--) {
        sim_op_t op = ops[i];
        size_t j;

        state  = (state * 6364136223846793005ULL) + 1442695040888963407ULL;
        j      = (state >> 33) % i;
        ops[i] = ops[j];
        ops[j] = op;
    }
}

static void post_unordered(const char *what, sim_stream_t *stream, size_t count)
{
    if (has_dependent_copies(count)) {
        sim_misuse("%s with copies that depend on each other", what);
    }

    scramble(count);
    for (size_t i = 0; i < count; i++) {
        sim_queue_post(stream, &ops[i]);
    }
}

static CUresult post(const sim_call_t *call, const batch_t *batch,
                     size_t *failed_p, CUstream handle)
{
    sim_stream_t *stream;
    CUresult status = sim_stream_get_uncaptured(call, handle, &stream);

    *failed_p = SIZE_MAX;
    if (status != CUDA_SUCCESS) {
        return status;
    }

    if ((handle == NULL) || (handle == CU_STREAM_LEGACY) ||
        (batch->count == 0) || !attributes_are_valid(batch)) {
        return CUDA_ERROR_INVALID_VALUE;
    }

    reserve(batch->count);
    for (size_t i = 0; i < batch->count; i++) {
        ops[i] = (sim_op_t){.dst  = batch->dsts[i],
                            .src  = batch->srcs[i],
                            .size = batch->sizes[i]};
        status = (ops[i].size == 0) ? CUDA_ERROR_INVALID_VALUE
                                    : sim_copy_check(call, stream, &ops[i]);
        if (status != CUDA_SUCCESS) {
            *failed_p = i;
            return status;
        }
    }

    post_unordered("cuMemcpyBatchAsync", stream, batch->count);
    return CUDA_SUCCESS;
}

void sim_batch_post_for_kernel(const sim_call_t *call, sim_stream_t *stream,
                               const CUdeviceptr *dsts, const CUdeviceptr *srcs,
                               const size_t *sizes, size_t count)
{
    reserve(count);
    for (size_t i = 0; i < count; i++) {
        ops[i]        = (sim_op_t){.dst       = dsts[i],
                                   .src       = srcs[i],
                                   .size      = sizes[i],
                                   .by_kernel = true};
        ops[i].doomed = sim_copy_check(call, stream, &ops[i]) != CUDA_SUCCESS;
    }

    post_unordered("a launch", stream, count);
}

CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes,
                            size_t count, CUmemcpyAttributes *attrs,
                            size_t *attrsIdxs, size_t numAttrs, size_t *failIdx,
                            CUstream hStream)
{
    SIM_CALL(cuMemcpyBatchAsync);
    batch_t batch = {dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs};
    size_t ignored;

    return post(&call, &batch, failIdx ? failIdx : &ignored, hStream);
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *dsts, CUdeviceptr *srcs,
                               size_t *sizes, size_t count,
                               CUmemcpyAttributes *attrs, size_t *attrsIdxs,
                               size_t numAttrs, CUstream hStream)
{
    SIM_CALL(cuMemcpyBatchAsync);
    batch_t batch = {dsts, srcs, sizes, count, attrs, attrsIdxs, numAttrs};
    size_t ignored;

    if ((call.status == CUDA_SUCCESS) && (sim.settings.version < 13000)) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    return post(&call, &batch, &ignored, hStream);
}

SIM_ALIAS(cuMemcpyBatchAsync_ptsz, cuMemcpyBatchAsync);
SIM_ALIAS(cuMemcpyBatchAsync_v2_ptsz, cuMemcpyBatchAsync_v2);
