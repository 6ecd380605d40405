/* SPDX-License-Identifier: BSD-3-Clause
 * The regions that this process has offered to others, and their end.
 */

#include "export.h"

#include "base/process.h"
#include "base/stats.h"
#include "base/thread.h"
#include "channel/words.h"
#include "unmaps.h"

#include <ucs/debug/log_def.h>

#include <math.h>
#include <stdlib.h>

/* With more exports than this, each new one has an old one checked. Nothing
 * else would find those that nobody has mapped, if their free went unseen. */
#define CIS_FEW_EXPORTS 1024

/* The most live regions that one periodic check asks the driver about. */
#define CIS_CHECK_BUDGET 1024

/* The step across a hole: the driver's least granularity. */
#define CIS_GRANULE ((uint64_t)2 << 20)

/* Static, since UCM reports frees at any time. */
static cis_ranges_t by_range;  /* None overlap. */
static UCS_LIST_HEAD(unfreed); /* Those that are live, or long FREED. */
static UCS_LIST_HEAD(freed);   /* Those not looked at since their free. */

static uint64_t chunk_changes;
static bool needs_check; /* As far as is known since the last one. */

/* Frees are numbered. All up to returned have come back from the driver. */
static struct {
    uint64_t latest;
    uint64_t wanted;
    uint64_t returned;
} frees;

static cis_export_t *export_of(cis_range_t *range)
{
    return ucs_container_of(range, cis_export_t, range);
}

cis_export_t *cis_export_first(uint64_t start, uint64_t end)
{
    cis_range_t *range = cis_ranges_next(&by_range, start, end, NULL);

    return (range == NULL) ? NULL : export_of(range);
}

cis_export_t *cis_export_find(uint64_t region, uint64_t base)
{
    cis_export_t *export = cis_export_first(base, base + 1);

    return ((export != NULL) && (export->region.id == region)) ? export : NULL;
}

uint64_t cis_exports_chunk_changes(void)
{
    return chunk_changes;
}

/* The word changes here, and nowhere else. list is NULL for none. */
static void set_state(cis_export_t *export, cis_export_state_t state,
                      ucs_list_link_t *list)
{
    static const cis_word_state_t words[] = {CIS_WORD_VALID, CIS_WORD_ENDING,
                                             CIS_WORD_GONE};

    if (state == CIS_EXPORT_ENDED) {
        cis_word_give_back(export->region.id, CIS_WORD_FOR_REGION);
    } else if ((export->state != CIS_EXPORT_FREED) ||
               (state == CIS_EXPORT_LIVE)) {
        cis_word_set(export->region.id, words[state]);
    }

    if ((export->state == CIS_EXPORT_LIVE) && (state != CIS_EXPORT_LIVE)) {
        ucs_debug("cuda_safe: ending " CIS_REGION_FMT,
                  CIS_REGION_ARG(&export->region));
    }

    cis_stats[CIS_STAT_EXPORTS] +=
        (state == CIS_EXPORT_LIVE) - (export->state == CIS_EXPORT_LIVE);
    chunk_changes += export->region.kind == CIS_KIND_VMM;
    export->state = state;
    ucs_list_del(&export->link);
    if (list != NULL) {
        ucs_list_add_tail(list, &export->link);
    }
}

static void set_freed(cis_export_t *export, pthread_t thread)
{
    set_state(export, CIS_EXPORT_FREED, &freed);
    export->freed_by    = thread;
    export->free_number = ++frees.latest;
}

static void export_end(cis_export_t *export)
{
    if (export->state != CIS_EXPORT_ENDED) {
        set_state(export, CIS_EXPORT_ENDED, NULL);
        cis_clients_revoke(export->subscribers, &export->region, false);
        cis_ranges_remove(&by_range, &export->range);
    }

    if (export->holds == 0) {
        cis_memory_forget(&export->memory);
        free(export);
    }
}

/* Asks the driver, for a handle too unless that is NULL. CIS_REASON_STALE_KEY
 * means that the export is being freed or has ended, and may be gone. */
static cis_reason_t ask_driver_unlocking(cis_export_t *export,
                                         cis_handle_t *handle)
{
    cis_reason_t finding;

    ++export->holds;
    cis_unlock();
    finding = (handle == NULL)
                  ? cis_memory_check(&export->memory)
                  : cis_memory_share(&export->memory, handle->type, handle);
    cis_lock();
    --export->holds;
    cis_wake_waiters();
    if (export->state == CIS_EXPORT_FREEING) {
        return CIS_REASON_STALE_KEY;
    }

    if ((finding == CIS_REASON_STALE_KEY) ||
        (export->state == CIS_EXPORT_ENDED)) {
        export_end(export);
        return CIS_REASON_STALE_KEY;
    }

    return finding;
}

/* Turns the list like a wheel, since it changes while the lock is released. */
static cis_export_t *next_to_check(void)
{
    cis_export_t *export = ucs_list_extract_head(&unfreed, cis_export_t, link);

    ucs_list_add_tail(&unfreed, &export->link);
    return export;
}

/* A free that seemed refused may only have been put off: cuMemFreeAsync of
 * cuMemAlloc memory takes effect when its stream is next synchronized. */
static bool may_go_unreported(const cis_export_t *export)
{
    return !cis_process.sees_frees || (export->free_number != 0) ||
           export->memory.has_unknown_ctx;
}

void cis_exports_check_unlocking(void)
{
    const uint64_t clients = cis_clients_mask();
    unsigned budget        = CIS_CHECK_BUDGET;

    needs_check = false;
    for (size_t left = ucs_list_length(&unfreed);
         (left > 0) && (budget > 0) && !ucs_list_is_empty(&unfreed) &&
         !cis_process.exiting;
         --left) {
        cis_export_t *export = next_to_check();

        /* What is gone costs no budget: a reset takes all of it at once. */
        if ((export->subscribers & clients) && may_go_unreported(export) &&
            (ask_driver_unlocking(export, NULL) != CIS_REASON_STALE_KEY)) {
            needs_check = true;
            --budget;
        }
    }
}

bool cis_exports_need_checks(void)
{
    return needs_check;
}

void cis_export_subscribe(const cis_client_t *client, uint64_t region,
                          uint64_t base)
{
    cis_export_t *export = cis_export_find(region, base);

    if ((export == NULL) || (export->state != CIS_EXPORT_LIVE)) {
        cis_clients_revoke(client->bit,
                           &(cis_region_t){.id = region, .base = base}, false);
        return;
    }

    export->subscribers |= client->bit;
    if (may_go_unreported(export)) {
        needs_check = true;
        cis_thread_wake(&cis_worker);
    }
}

static bool export_add(cis_export_t *export)
{
    const cis_memory_t *memory = &export->memory;
    const pthread_t *unmapper =
        cis_unmaps_find(memory->base, memory->base + memory->size);

    export->region =
        (cis_region_t){.id           = cis_word_take(CIS_WORD_FOR_REGION),
                       .base         = memory->base,
                       .size         = memory->size,
                       .memory       = memory->buffer_id + cis_process.salt,
                       .gpu          = memory->gpu,
                       .kind         = memory->kind,
                       .handle_types = memory->handle_types};
    if (export->region.id == 0) {
        return false;
    }

    ucs_debug("cuda_safe: made " CIS_REGION_FMT,
              CIS_REGION_ARG(&export->region));
    ucs_list_add_tail(&unfreed, &export->link);
    cis_ranges_add(&by_range, &export->range, memory->base,
                   memory->base + memory->size);
    ++cis_stats[CIS_STAT_EXPORTS];
    chunk_changes += memory->kind == CIS_KIND_VMM;
    if (unmapper != NULL) {
        set_freed(export, *unmapper);
    }

    return true;
}

static cis_export_t *find_buffer(uint64_t address, uint64_t buffer_id)
{
    cis_export_t *export = cis_export_first(address, address + 1);

    return ((export != NULL) && (export->memory.buffer_id == buffer_id))
               ? export
               : NULL;
}

/* An unmap that ends while the lock is released leaves no trace, so the driver
 * must show a chunk again until none has. */
static cis_reason_t find_unlocking(uint64_t address, bool only_chunk,
                                   cis_export_t *export)
{
    cis_reason_t reason = CIS_REASON_STALE_KEY;
    uint64_t ended;

    do {
        ended = cis_unmaps_ended();
        cis_unlock();
        if ((reason != CIS_USABLE) ||
            (cis_memory_check(&export->memory) != CIS_USABLE)) {
            reason = cis_memory_find(address, only_chunk, &export->memory,
                                     &export->ticket);
        }

        cis_lock();
    } while ((reason == CIS_USABLE) && (export->memory.kind == CIS_KIND_VMM) &&
             (ended != cis_unmaps_ended()));

    return reason;
}

static cis_reason_t create_unlocking(uint64_t address, bool only_chunk,
                                     cis_export_t **export_p)
{
    cis_export_t *export = calloc(1, sizeof(*export));
    const cis_memory_t *memory;
    cis_reason_t reason;

    if (export == NULL) {
        return CIS_REASON_EXPORT_FAILED;
    }

    if ((cis_stats[CIS_STAT_EXPORTS] > CIS_FEW_EXPORTS) &&
        !ucs_list_is_empty(&unfreed)) {
        cis_export_t *old = next_to_check();

        /* A check under way will miss this one. */
        needs_check |= may_go_unreported(old);
        ask_driver_unlocking(old, NULL);
    }

    reason = find_unlocking(address, only_chunk, export);
    if (reason != CIS_USABLE) {
        free(export);
        return reason;
    }

    /* Another thread may have been faster. If not, the driver has just shown
     * that whatever we have at these addresses is gone. */
    memory    = &export->memory;
    *export_p = find_buffer(address, memory->buffer_id);
    if (*export_p == NULL) {
        cis_ranges_for_each (range, &by_range, memory->base,
                             memory->base + memory->size) {
            export_end(export_of(range));
        }

        if (export_add(export)) {
            *export_p = export;
            return CIS_USABLE;
        }

        reason = CIS_REASON_OUT_OF_MEMORY;
    }

    cis_memory_forget(&export->memory);
    free(export);
    return reason;
}

static cis_reason_t get_unlocking(uint64_t address, uint64_t buffer_id,
                                  bool only_chunk, uint64_t md_bit,
                                  cis_export_t **export_p)
{
    cis_reason_t reason = CIS_USABLE;

    *export_p = find_buffer(address, buffer_id);
    if (*export_p == NULL) {
        reason = create_unlocking(address, only_chunk, export_p);
    } else if (only_chunk && ((*export_p)->region.kind != CIS_KIND_VMM)) {
        reason = CIS_REASON_VMM_HOLE;
    }

    if (reason == CIS_USABLE) {
        (*export_p)->md_mask |= md_bit;
    }

    return reason;
}

cis_reason_t cis_export_get_unlocking(uint64_t address, uint64_t buffer_id,
                                      uint64_t md_bit, cis_export_t **export_p)
{
    return get_unlocking(address, buffer_id, false, md_bit, export_p);
}

/* UCM's hooks can be off, so the driver is always asked. */
cis_reason_t cis_export_next_chunk_unlocking(uint64_t *at, uint64_t md_bit,
                                             cis_export_t **export_p)
{
    cis_reason_t reason = CIS_REASON_VMM_HOLE;
    unsigned long long buffer_id;
    CUresult result;

    cis_unlock();
    result = cis_driver_buffer_id(*at, &buffer_id);
    cis_lock();
    if (result != CUDA_SUCCESS) {
        reason = CIS_REASON_EXPORT_FAILED;
    } else if (buffer_id != 0) {
        reason = get_unlocking(*at, buffer_id, true, md_bit, export_p);
    } else if (cis_export_first(*at, *at + 1) != NULL) {
        /* It has most likely gone. */
        ask_driver_unlocking(cis_export_first(*at, *at + 1), NULL);
    }

    *at = (reason == CIS_USABLE) ? (*export_p)->range.end
                                 : ((*at | (CIS_GRANULE - 1)) + 1);
    return reason;
}

void cis_export_note_follower(cis_export_t *export, uint64_t registration)
{
    if ((export->follower == 0) || (registration < export->follower)) {
        export->follower = registration;
        ++chunk_changes;
    }
}

/* Nobody packs an allocation while freeing it. But one thread may pack an arena
 * while another unmaps a chunk of it. */
void cis_export_note_packed(cis_export_t *export)
{
    if ((export->state == CIS_EXPORT_FREED) &&
        ((export->region.kind != CIS_KIND_VMM) ||
         pthread_equal(export->freed_by, pthread_self()))) {
        set_state(export, CIS_EXPORT_LIVE, &unfreed);
    }
}

cis_reason_t cis_export_share_unlocking(cis_export_t *export,
                                        cis_handle_t *handle)
{
    /* Read first: the memory must be seen after the free has returned. */
    uint64_t returned = frees.returned;
    cis_reason_t reason;

    if (cis_process.exiting || (export->state == CIS_EXPORT_FREEING)) {
        handle->type = CIS_HANDLE_NONE;
        return (export->state == CIS_EXPORT_LIVE) ? CIS_USABLE
                                                  : CIS_REASON_STALE_KEY;
    }

    reason = ask_driver_unlocking(
        export, (handle->type == CIS_HANDLE_NONE) ? NULL : handle);
    if ((reason == CIS_USABLE) && (export->state == CIS_EXPORT_FREED)) {
        if (export->free_number <= returned) {
            set_state(export, CIS_EXPORT_LIVE, &unfreed);
        } else {
            frees.wanted = frees.latest;
            reason       = CIS_NOT_YET;
            if (cis_thread_start(&cis_reaper)) {
                cis_thread_wake(&cis_reaper);
            }
        }
    }

    if (reason != CIS_USABLE) {
        cis_fd_close(&handle->fd);
    }

    return reason;
}

cis_reason_t cis_export_copy_unlocking(cis_export_t *export,
                                       uint64_t registration,
                                       cis_extent_t range, void *host,
                                       bool is_write)
{
    const cis_words_t *words = cis_words_own();
    cis_handle_t none        = CIS_NO_HANDLE;
    cis_reason_t reason      = cis_export_share_unlocking(export, &none);
    CUresult result;
    bool is_lost;

    if ((reason != CIS_USABLE) || cis_process.exiting) {
        return (reason != CIS_USABLE) ? reason : CIS_REASON_EXPORT_FAILED;
    }

    if (cis_registration_validity(words, registration) != CIS_VALID) {
        return CIS_REASON_STALE_KEY;
    }

    ++export->holds;
    cis_unlock();
    result = cis_memory_move(range.base, host, range.size, is_write);
    cis_lock();
    --export->holds;
    cis_wake_waiters();

    /* The application may watch a put arrive, and then free. */
    is_lost =
        (!is_write && (export->state > CIS_EXPORT_FREEING)) ||
        (cis_registration_validity(words, registration) == CIS_INVALIDATED);
    if (export->state == CIS_EXPORT_ENDED) {
        export_end(export);
    }

    return is_lost                    ? CIS_REASON_STALE_KEY
           : (result == CUDA_SUCCESS) ? CIS_USABLE
                                      : CIS_REASON_EXPORT_FAILED;
}

void cis_exports_await_frees_unlocking(void)
{
    uint64_t wanted = frees.wanted;

    if (frees.returned < wanted) {
        cis_unlock();
        cis_process.await_frees();
        cis_lock();
        frees.returned = wanted;
    }
}

/* A chunk that was exported between its cuMemMap and this report was taken for
 * its predecessor, on its way out. */
void cis_exports_after_allocation(uint64_t address, size_t length)
{
    cis_export_t *export;

    cis_lock();
    cis_unmaps_forget(address, address + length);
    export = cis_export_first(address, address + 1);
    if ((export != NULL) && (export->region.kind == CIS_KIND_VMM) &&
        (export->state == CIS_EXPORT_FREED) && !cis_process.exiting &&
        (ask_driver_unlocking(export, NULL) == CIS_USABLE)) {
        export->free_number = 0;
        set_state(export, CIS_EXPORT_LIVE, &unfreed);
    }

    cis_unlock();
}

/* Earlier frees have most likely returned. What they left stays FREED. */
static void check_freed_unlocking(void)
{
    while (!ucs_list_is_empty(&freed)) {
        cis_export_t *export = ucs_list_head(&freed, cis_export_t, link);

        set_state(export, CIS_EXPORT_FREED, &unfreed);
        ask_driver_unlocking(export, NULL);
    }
}

/* The analyzer does not follow the links of these lists.
 * NOLINTBEGIN(clang-analyzer-unix.Malloc,clang-analyzer-core.Undefined*) */

/* For a list of FREEING exports, which another caller may take over meanwhile.
 * With is_freed their memory is about to come back to the device. */
static void revoke_unlocking(ucs_list_link_t *freeing, bool is_freed,
                             double deadline)
{
    cis_export_t *export;
    size_t bytes = 0;
    int device   = 0;

    ucs_list_for_each (export, freeing, link) {
        /* A pool keeps its memory, so waiting would gain the device nothing. */
        if (is_freed && (export->subscribers != 0) &&
            (export->region.kind != CIS_KIND_POOL)) {
            bytes += export->region.size;
            device = export->memory.device;
        }

        cis_clients_revoke(export->subscribers, &export->region, true);
        export->subscribers = 0;
    }

    cis_clients_await_closes_unlocking(device, bytes, deadline);
}

/* The list's first, once it has no hold or deadline has passed, or NULL. */
static cis_export_t *first_unheld_unlocking(ucs_list_link_t *list,
                                            double deadline)
{
    while (!ucs_list_is_empty(list) &&
           (ucs_list_head(list, cis_export_t, link)->holds > 0) &&
           cis_wait(deadline)) {
    }

    return ucs_list_is_empty(list) ? NULL
                                   : ucs_list_head(list, cis_export_t, link);
}

void cis_exports_before_free(uint64_t address, size_t length)
{
    UCS_LIST_HEAD(freeing);
    cis_export_t *export;
    double deadline;

    cis_lock();
    if (cis_export_first(address, address + length) == NULL) {
        cis_unlock();
        return;
    }

    /* An importer that tired of waiting for us may be copying already, while
     * its SUBSCRIBE still lies in our socket. */
    cis_channel_catch_up_unlocking(cis_now() +
                                   cis_process.settings.short_timeout);
    check_freed_unlocking();
    cis_ranges_for_each (range, &by_range, address, address + length) {
        set_state(export_of(range), CIS_EXPORT_FREEING, &freeing);
    }

    revoke_unlocking(&freeing, true, INFINITY);

    deadline = cis_now() + cis_process.settings.revoke_timeout;
    while ((export = first_unheld_unlocking(&freeing, deadline)) != NULL) {
        /* The driver must not be asked about a pool's pointer after its free.
         */
        if (export->region.kind == CIS_KIND_POOL) {
            export_end(export);
        } else {
            set_freed(export, pthread_self());
        }
    }

    cis_unlock();
}

void cis_exports_end_unused_unlocking(uint64_t md_mask, double deadline)
{
    UCS_LIST_HEAD(ending);
    cis_export_t *export;

    cis_ranges_for_each (range, &by_range, 0, UINT64_MAX) {
        export = export_of(range);
        export->md_mask &= md_mask;
        if ((export->md_mask == 0) && (export->state == CIS_EXPORT_LIVE)) {
            set_state(export, CIS_EXPORT_FREEING, &ending);
        } else if (export->md_mask == 0) {
            export_end(export);
        }
    }

    revoke_unlocking(&ending, false, deadline);
    while ((export = first_unheld_unlocking(&ending, deadline)) != NULL) {
        /* Another domain may have packed it meanwhile. */
        if (export->md_mask != 0) {
            set_state(export, CIS_EXPORT_LIVE, &unfreed);
        } else {
            export_end(export);
        }
    }
}

void cis_exports_end_in_unlocking(const cis_ctx_t *ctx)
{
    UCS_LIST_HEAD(ending);
    bool is_dead    = cis_ctx_is_dead(ctx);
    double deadline = 0;
    cis_export_t *export;

    if (!is_dead) {
        cis_channel_catch_up_unlocking(cis_now() + cis_close_timeout());
    }

    cis_ranges_for_each (range, &by_range, 0, UINT64_MAX) {
        if (export_of(range)->memory.ctx_id == ctx->id) {
            set_state(export_of(range), CIS_EXPORT_FREEING, &ending);
        }
    }

    if (!is_dead) {
        revoke_unlocking(&ending, true, INFINITY);
        deadline = cis_now() + cis_process.settings.revoke_timeout;
    }

    while ((export = first_unheld_unlocking(&ending, deadline)) != NULL) {
        export_end(export);
    }
}

/* NOLINTEND(clang-analyzer-unix.Malloc,clang-analyzer-core.Undefined*) */
