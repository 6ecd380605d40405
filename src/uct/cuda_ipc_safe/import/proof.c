/* SPDX-License-Identifier: BSD-3-Clause
 * Proving the link to another GPU.
 */
#include "proof.h"

#include "cuda/device.h"
#include "cuda/memory.h"
#include "link.h"
#include "question.h"

#include <ucs/debug/log_def.h>

static struct {
    int device;
    uint32_t gpu;
    cis_reason_t verdict;
} pairs[1024]; /* Enough for 32 GPUs. */
static size_t pair_count;

/* CIS_NOT_YET if the link has yet to be tried. */
static cis_reason_t recall_unlocking(int device, uint32_t gpu)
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

static void try_unlocking(const cis_search_t *search,
                          const cis_mapping_set_t *answer)
{
    cis_mapping_t *scratch = answer->at[0];
    cis_key_t key          = *search->key;
    cis_search_t opener    = *search;
    cis_reason_t verdict;

    key.region = scratch->region;
    memcpy(key.ticket.handle, scratch->handle.fabric, CIS_OPAQUE_SIZE);
    opener.key = &key;
    if (!cis_range_holds(key.region.base, key.region.size, answer->next,
                         CIS_SCRATCH_PLACE) ||
        (cis_open_unlocking(&opener, answer) != CIS_USABLE) ||
        !cis_mapping_pin(scratch)) {
        return;
    }

    cis_unlock();
    verdict = send_pattern(scratch, answer->next);
    cis_lock();
    /* Memory that went meanwhile loses bytes on any link. */
    if ((verdict != CIS_NOT_YET) && cis_mapping_is_valid(scratch) &&
        (pair_count < ucs_static_array_size(pairs))) {
        ucs_debug("cuda_safe: tried the link from device %d to GPU %x: %s",
                  scratch->device, search->key->region.gpu,
                  cis_reason_name(verdict));
        pairs[pair_count].device    = scratch->device;
        pairs[pair_count].gpu       = search->key->region.gpu;
        pairs[pair_count++].verdict = verdict;
    }

    /* Kept idle, it would hold the owner's cleanup up for nothing. */
    cis_mapping_close_now(scratch);
}

cis_reason_t cis_proof_get_unlocking(const cis_search_t *search)
{
    uint32_t gpu                     = search->key->region.gpu;
    const cis_question_msg_t message = {
        .region = gpu, .end = UINT64_MAX, .flags = CIS_ASK_SCRATCH};
    cis_attempt_t *attempt = search->attempt;
    cis_reason_t reason    = recall_unlocking(search->ctx->device, gpu);
    uint64_t link          = cis_mix(gpu, search->ctx->device) | 1;
    cis_mapping_set_t answer;

    if ((reason == CIS_NOT_YET) && (attempt->tried_link != link) &&
        (cis_link_reach(search->peer, &search->key->owner) == CIS_USABLE)) {
        answer.count = 0;
        if (cis_question_ask_unlocking(search, &message, NULL,
                                       &attempt->patience,
                                       &answer) == CIS_NOT_YET) {
            return CIS_NOT_YET;
        }

        if (answer.count == 1) {
            try_unlocking(search, &answer);
        }

        cis_mapping_set_clear(&answer);
        attempt->tried_link = link;
        reason              = recall_unlocking(search->ctx->device, gpu);
    }

    return (reason == CIS_NOT_YET) ? CIS_USABLE : reason;
}
