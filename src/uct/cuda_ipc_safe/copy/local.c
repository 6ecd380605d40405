/* SPDX-License-Identifier: BSD-3-Clause
 * The local buffer of a copy.
 */
#include "local.h"

#include <ucs/debug/log_def.h>

#include <inttypes.h>

static CUresult query_local(uint64_t address, cis_local_t *local)
{
    static CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_IS_MANAGED};
    void *data[] = {&local->owner,       &local->base,   &local->size,
                    &local->memory_type, &local->device, &local->is_managed};

    *local = (cis_local_t){.owner = NULL};
    return CIS_CU(PointerGetAttributes, ucs_static_array_size(attributes),
                  attributes, data, address);
}

/* Only VMM reservations can be joined into one buffer. */
static bool spans_reservations(const cis_local_t *local, const cis_op_t *op)
{
    uint64_t last = op->local + op->length - 1;
    cis_local_t tail;

    return (local->memory_type == CU_MEMORYTYPE_DEVICE) &&
           (local->owner == NULL) && (last >= op->local) &&
           (query_local(last, &tail) == CUDA_SUCCESS) &&
           (tail.memory_type == CU_MEMORYTYPE_DEVICE) && (tail.owner == NULL);
}

ucs_status_t cis_local_find(const cis_op_t *op, cis_local_t *local)
{
    if (ucs_unlikely(query_local(op->local, local) != CUDA_SUCCESS)) {
        return UCS_ERR_IO_ERROR;
    }

    if (ucs_unlikely((local->memory_type == 0) ||
                     !cis_range_holds(local->base, local->size, op->local,
                                      op->length)) &&
        !spans_reservations(local, op)) {
        ucs_diag("cuda_safe: local buffer 0x%" PRIx64 " of %zu bytes is not "
                 "within one CUDA allocation",
                 op->local, op->length);
        return UCS_ERR_INVALID_ADDR;
    }

    if (local->memory_type != CU_MEMORYTYPE_DEVICE) {
        local->device = CIS_ANY_DEVICE;
    }

    return UCS_OK;
}
