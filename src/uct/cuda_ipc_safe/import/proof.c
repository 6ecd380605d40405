/* SPDX-License-Identifier: BSD-3-Clause
 * Proving the link to another GPU.
 */
#include "proof.h"

#include "cuda/device.h"
#include "cuda/memory.h"

#include <ucs/debug/log_def.h>

static struct {
    int device;
    uint32_t gpu;
    cis_reason_t verdict;
} pairs[1024]; /* Enough for 32 GPUs. */
static size_t pair_count;

cis_reason_t cis_proof_recall_unlocking(int device, uint32_t gpu)
{
    bool is_sure;

    for (size_t i = 0; i < pair_count; ++i) {
        if ((pairs[i].device == device) && (pairs[i].gpu == gpu)) {
            return pairs[i].verdict;
        }
    }

    cis_unlock();
    /* Without peer access, the open itself is refused. */
    is_sure = (gpu == cis_device_gpu(device)) ||
              cis_device_has_nvlink_to(device, gpu) ||
              !cis_device_may_reach(device, gpu);
    cis_lock();
    return is_sure ? CIS_USABLE : CIS_NOT_YET;
}

/* CIS_NOT_YET if the driver refuses a copy. Takes the pin. */
static cis_reason_t send_pattern(cis_mapping_t *pin, uint64_t place)
{
    uint64_t sent[CIS_SCRATCH_PLACE / sizeof(uint64_t)];
    uint64_t echo[ucs_static_array_size(sent)] = {0};
    /* An earlier pattern must not pass for this one. */
    uint64_t word = (uint64_t)(cis_now() * 1e9);
    bool is_copied;

    for (size_t i = 0; i < ucs_static_array_size(sent); ++i) {
        sent[i] = word = cis_mix(word, i);
    }

    place += pin->shift;
    is_copied = (cis_memory_copy(pin->ctx, place, (uintptr_t)sent,
                                 sizeof(sent)) == CUDA_SUCCESS) &&
                (cis_memory_copy(pin->ctx, (uintptr_t)echo, place,
                                 sizeof(echo)) == CUDA_SUCCESS);
    cis_mapping_unpin(pin);
    if (!is_copied) {
        return CIS_NOT_YET;
    }

    return (memcmp(sent, echo, sizeof(sent)) == 0) ? CIS_USABLE
                                                   : CIS_REASON_BAD_LINK;
}

cis_reason_t cis_proof_make_unlocking(const cis_key_t *key,
                                      cis_question_t *answer, cis_ctx_t *ctx,
                                      double *patience)
{
    cis_source_t *source = answer->sources;
    cis_reason_t verdict = CIS_NOT_YET;
    cis_key_t scratch    = *key;
    cis_mapping_t *mapping;

    if ((answer->count != 1) || (source->import == NULL) ||
        !cis_range_holds(source->import->region.base,
                         source->import->region.size, answer->next,
                         CIS_SCRATCH_PLACE)) {
        return CIS_USABLE;
    }

    scratch.region = source->import->region;
    memcpy(scratch.ticket.handle, source->handle.fabric, CIS_OPAQUE_SIZE);
    cis_unlock();
    cis_open(&scratch, source, 1, ctx, patience, false);
    mapping = source->mapping;
    if ((mapping != NULL) && cis_mapping_pin(mapping)) {
        verdict = send_pattern(mapping, answer->next);
    }
    cis_lock();

    /* Kept idle, it would hold the owner's cleanup up for nothing. Its import
     * stays valid, since another device's proof may be using that. */
    if (mapping != NULL) {
        source->mapping = NULL;
        cis_mapping_put(mapping);
        mapping = cis_mapping_find(source->import, ctx->device);
        if (mapping != NULL) {
            cis_mapping_close_now(mapping);
        }
    }

    /* Memory that went meanwhile loses bytes on any link. */
    if ((verdict == CIS_NOT_YET) || !cis_import_is_valid(source->import)) {
        return CIS_USABLE;
    }

    ucs_debug("cuda_safe: tried the link from device %d to GPU %x: %s",
              ctx->device, key->region.gpu, cis_reason_name(verdict));
    if (pair_count < ucs_static_array_size(pairs)) {
        pairs[pair_count].device    = ctx->device;
        pairs[pair_count].gpu       = key->region.gpu;
        pairs[pair_count++].verdict = verdict;
    }

    return verdict;
}
