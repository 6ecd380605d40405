/* SPDX-License-Identifier: BSD-3-Clause
 * Memory of our own on each GPU.
 */
#include "scratch.h"

#include "cuda/ctx_list.h"
#include "cuda/device.h"
#include "cuda/scope.h"

/* Anything smaller would share its block, and so its mapping, with the
 * application's allocations. */
#define CIS_SCRATCH_SIZE ((size_t)2 << 20)

typedef struct {
    cis_ctx_t *ctx; /* A reference, or NULL. */
    CUdeviceptr base;
} cis_scratch_t;

static cis_scratch_t by_device[64];

static void release(cis_scratch_t *scratch)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    if (scratch->ctx != NULL) {
        if ((scratch->base != 0) &&
            (cis_scope_enter(&scope, scratch->ctx) == CUDA_SUCCESS)) {
            CIS_CU_RELEASE(MemFree, scratch->base);
        }
        cis_scope_leave(&scope);
        cis_ctx_put(scratch->ctx);
    }
    *scratch = (cis_scratch_t){NULL, 0};
}

/* Returns its address, or 0. */
static CUdeviceptr find_or_allocate(int device, unsigned long long *buffer_id)
{
    cis_scratch_t *scratch = &by_device[device];
    cis_scope_t scope      = CIS_SCOPE_INIT;
    bool is_there;

    if ((scratch->ctx == NULL) || cis_ctx_is_dead(scratch->ctx)) {
        release(scratch);
        scratch->ctx = cis_ctx_pick(device, NULL);
    }

    is_there =
        (scratch->ctx != NULL) &&
        (cis_scope_enter(&scope, scratch->ctx) == CUDA_SUCCESS) &&
        ((scratch->base != 0) || (CIS_CU(MemAlloc, &scratch->base,
                                         CIS_SCRATCH_SIZE) == CUDA_SUCCESS)) &&
        (cis_driver_buffer_id(scratch->base, buffer_id) == CUDA_SUCCESS);
    cis_scope_leave(&scope);
    return is_there ? scratch->base : 0;
}

cis_reason_t cis_scratch_get_unlocking(uint32_t gpu, uint64_t md_mask,
                                       cis_export_t **export_p,
                                       uint64_t *place_p)
{
    static size_t offset;
    unsigned long long buffer_id;
    CUdeviceptr base = 0;
    int device;

    cis_unlock();
    device = cis_device_with(gpu);
    if ((size_t)device < ucs_static_array_size(by_device)) {
        base = find_or_allocate(device, &buffer_id);
    }
    cis_lock();

    offset   = (offset + CIS_SCRATCH_PLACE) % CIS_SCRATCH_SIZE;
    *place_p = base + offset;
    return (base == 0)
               ? CIS_REASON_EXPORT_FAILED
               : cis_export_get_unlocking(base, buffer_id, md_mask, export_p);
}

void cis_scratch_destroy(void)
{
    for (size_t i = 0; i < ucs_static_array_size(by_device); ++i) {
        release(&by_device[i]);
    }
}
