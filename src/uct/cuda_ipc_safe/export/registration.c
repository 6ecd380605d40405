/* SPDX-License-Identifier: BSD-3-Clause
 * Registrations, and packing their keys.
 */

#include "registration.h"

#include "base/process.h"
#include "base/stats.h"
#include "base/table.h"
#include "base/thread.h"
#include "channel/words.h"
#include "chunks.h"
#include "export.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

/* UCP may round a registration up, past the end of its allocation. */
#define CIS_RANGE_ROUNDING 4096

struct cis_registration {
    uint64_t md_bit;
    cis_extent_t range;

    /* Under the lock. */
    uint64_t id;           /* 0 until it has packed a key. */
    uint64_t packed_start; /* These two cover all its keys. */
    uint64_t packed_end;
    uint64_t reservation; /* Of its latest key that names the table. */
    ucs_list_link_t link;
    ucs_list_link_t listed_link; /* To itself, unless in that list. */
};

/* Under the lock. */
static UCS_LIST_HEAD(domains);
static UCS_LIST_HEAD(listed); /* Those with a key that names the table. */
static cis_table_t by_id;

static _Atomic uint64_t allocations; /* How many UCM has reported. */

cis_registration_t *cis_registration_create(cis_domain_t *domain,
                                            uint64_t address, size_t length)
{
    cis_registration_t *registration = malloc(sizeof(*registration));

    if ((registration == NULL) || cis_is_forked()) {
        return registration;
    }

    *registration = (cis_registration_t){.md_bit       = domain->md_bit,
                                         .range        = {address, length},
                                         .packed_start = UINT64_MAX};
    ucs_list_head_init(&registration->listed_link);
    cis_lock();
    ucs_list_add_tail(&domain->registrations, &registration->link);
    ++cis_stats[CIS_STAT_REGISTRATIONS];
    cis_unlock();
    return registration;
}

static void registration_free(cis_registration_t *registration)
{
    if (registration->id != 0) {
        cis_table_remove(&by_id, registration->id);
        cis_word_give_back(registration->id, CIS_WORD_FOR_REGISTRATION);
    }

    ucs_list_del(&registration->link);
    ucs_list_del(&registration->listed_link);
    --cis_stats[CIS_STAT_REGISTRATIONS];
    free(registration);
}

/* UCP keeps its completion for this on the stack, so it cannot end later. */
static void invalidate_unlocking(const cis_registration_t *registration)
{
    double deadline = cis_now() + cis_close_timeout();
    uint64_t at = registration->packed_start, subscribers = 0;
    const cis_export_t *export;

    ucs_debug("cuda_safe: invalidating registration %" PRIx64,
              registration->id);
    cis_word_set(registration->id, CIS_WORD_ENDING);

    /* A SUBSCRIBE in our socket may stand for a copy that is running. */
    cis_channel_catch_up_unlocking(deadline);
    while (
        (at < registration->packed_end) &&
        ((export = cis_export_first(at, registration->packed_end)) != NULL)) {
        /* The worker may be copying it for a client. */
        if ((export->holds > 0) && (cis_now() < deadline)) {
            cis_wait(deadline);
            continue;
        }

        subscribers |= export->subscribers;
        at = export->range.end;
    }

    cis_clients_drain_unlocking(subscribers, deadline);
    cis_word_set(registration->id, CIS_WORD_GONE);
}

void cis_registration_destroy(cis_registration_t *registration, bool invalidate)
{
    if (cis_is_forked()) {
        return;
    }

    cis_lock();
    if (invalidate && (registration->id != 0)) {
        invalidate_unlocking(registration);
    }

    registration_free(registration);
    cis_unlock();
}

/* Exports every chunk under the range. first is the one at its start, or NULL
 * for a hole. */
static cis_reason_t pack_chunks_unlocking(cis_extent_t range,
                                          cis_extent_t reservation,
                                          cis_export_t *first, uint64_t md_bit,
                                          cis_key_t *key)
{
    cis_span_t span     = {.start = range.base, .end = range.base + range.size};
    uint64_t at         = (first != NULL) ? first->range.end : range.base;
    cis_reason_t reason = (first != NULL) ? CIS_USABLE : CIS_REASON_VMM_HOLE;
    cis_export_t *export = first;

    if (cis_range_holds(reservation.base, reservation.size, range.base,
                        range.size)) {
        span.reservation = cis_reservation_name(reservation);
    }

    for (;; reason = cis_export_next_chunk_unlocking(&at, md_bit, &export)) {
        if (reason == CIS_USABLE) {
            cis_export_note_packed(export);
            span.start = ucs_min(span.start, export->range.start);
            span.end   = ucs_max(span.end, at);
            if (!(export->region.handle_types & CIS_HANDLE_FABRIC)) {
                key->flags &= ~CIS_KEY_CHUNK_TABLE;
            }

            if (span.chunk_count++ == 0) {
                key->region = export->region;
                key->ticket = export->ticket;
            }
        } else if ((reason != CIS_REASON_VMM_HOLE) || (span.reservation == 0)) {
            return reason;
        }

        if (at >= span.end) {
            span.latest      = cis_words_latest();
            key->ticket.span = span;
            return (span.chunk_count > 0) ? CIS_USABLE : CIS_REASON_VMM_HOLE;
        }
    }
}

static cis_reason_t pack_range_unlocking(cis_extent_t range, uint64_t buffer_id,
                                         uint64_t md_bit, cis_key_t *key)
{
    cis_export_t *export;
    cis_reason_t reason;

    if ((range.base + range.size) < range.base) {
        return CIS_REASON_NOT_DEVICE_MEMORY;
    }

    reason = cis_export_get_unlocking(range.base, buffer_id, md_bit, &export);
    if (reason == CIS_REASON_NOT_DEVICE_MEMORY) {
        cis_extent_t around;

        /* The range may begin in a hole. */
        cis_unlock();
        around = cis_memory_reservation(range.base);
        cis_lock();
        if (around.size != 0) {
            return pack_chunks_unlocking(range, around, NULL, md_bit, key);
        }
    }

    if (reason != CIS_USABLE) {
        return reason;
    }

    if (export->region.kind == CIS_KIND_VMM) {
        return pack_chunks_unlocking(range, export->memory.reservation, export,
                                     md_bit, key);
    }

    cis_export_note_packed(export);
    key->region = export->region;
    key->ticket = export->ticket;
    return ((range.base + range.size) <=
            (((export->range.end - 1) | (CIS_RANGE_ROUNDING - 1)) + 1))
               ? CIS_USABLE
               : CIS_REASON_NOT_DEVICE_MEMORY;
}

/* Gives the registration its word, and starts what serves its keys. Without a
 * socket, a handle that is in the key still works. */
static bool start_serving(cis_registration_t *registration)
{
    uint64_t id = cis_word_take(CIS_WORD_FOR_REGISTRATION);

    if ((id == 0) || !cis_table_set(&by_id, id, registration)) {
        if (id != 0) {
            cis_word_give_back(id, CIS_WORD_FOR_REGISTRATION);
        }

        return false;
    }

    registration->id = id;
    if (!cis_words_are_held() && cis_thread_start(&cis_worker)) {
        cis_thread_wake(&cis_worker);
    }

    if (cis_process.settings.channel && cis_worker.started) {
        cis_channel_listen();
    }

    return true;
}

static cis_reason_t finish_key(cis_registration_t *registration, cis_key_t *key)
{
    if ((registration->id == 0) && !start_serving(registration)) {
        return CIS_REASON_OUT_OF_MEMORY;
    }

    registration->packed_start =
        ucs_min(registration->packed_start, cis_key_start(key));
    registration->packed_end =
        ucs_max(registration->packed_end, cis_key_end(key));
    key->reason       = CIS_USABLE;
    key->registration = registration->id;
    key->owner        = (cis_owner_t){.process = cis_process.id,
                                      .secret  = cis_process.secret,
                                      .node    = cis_process.node,
                                      .words   = cis_words_fd()};
    cis_channel_describe(&key->owner);
    return CIS_USABLE;
}

/* Without hooks we would miss the chunks that are mapped later. A copy to one
 * would then fail, where another route would have carried it. Returns whether
 * one may have been mapped after packing began, and before it was followed. */
static bool list_chunks(cis_registration_t *registration, cis_key_t *key,
                        uint64_t allocations_before)
{
    bool is_allowed = key->flags & CIS_KEY_CHUNK_TABLE, may_lack_one = false;

    key->flags &= ~CIS_KEY_CHUNK_TABLE;
    if (is_allowed && cis_process.has_hooks &&
        ((cis_key_end(key) - cis_key_start(key)) > key->region.size) &&
        cis_chunks_list_for(key)) {
        cis_lock();
        registration->reservation = key->ticket.span.reservation;
        ucs_list_del(&registration->listed_link);
        ucs_list_add_tail(&listed, &registration->listed_link);
        may_lack_one = allocations != allocations_before;
        cis_unlock();
    }

    return may_lack_one;
}

static bool overlaps(const cis_registration_t *registration, uint64_t start,
                     uint64_t end)
{
    return (start < registration->packed_end) &&
           (end > registration->packed_start);
}

/* Ids only grow, so no key of a registration that ended before those now alive
 * can reach the chunk. */
static void note_followers(cis_export_t *export)
{
    const cis_registration_t *registration;

    ucs_list_for_each (registration, &listed, listed_link) {
        if (overlaps(registration, export->range.start, export->range.end) &&
            (registration->reservation != 0) &&
            (registration->reservation == cis_export_reservation(export))) {
            cis_export_note_follower(export, registration->id);
        }
    }
}

void cis_registrations_follow(uint64_t address, size_t length, bool is_mapped)
{
    const cis_registration_t *registration;
    cis_export_t *export;
    uint64_t md_bits = 0;

    cis_lock();
    allocations += is_mapped;
    ucs_list_for_each (registration, &listed, listed_link) {
        if (overlaps(registration, address, address + length)) {
            md_bits |= registration->md_bit;
        }
    }

    if ((md_bits != 0) && is_mapped &&
        (cis_export_next_chunk_unlocking(&address, md_bits, &export) ==
         CIS_USABLE)) {
        note_followers(export);
    }

    cis_unlock();
    if (md_bits != 0) {
        cis_chunks_list_again();
    }
}

/* Returns as list_chunks does. */
static bool pack_once(cis_registration_t *registration, uint64_t address,
                      size_t length, uint16_t flags, void *packed)
{
    cis_reason_t reason         = CIS_REASON_NO_CONTEXT;
    uint64_t allocations_before = allocations;
    bool may_lack_one           = false;
    unsigned long long buffer_id;
    cis_key_t key;

    key.flags = flags;
    if (!cis_is_forked()) {
        cis_extent_t range = (address != 0) ? (cis_extent_t){address, length}
                                            : registration->range;

        /* A failure leaves 0, which matches no export and gets a closer look.
         */
        cis_driver_buffer_id(range.base, &buffer_id);
        cis_lock();
        reason =
            pack_range_unlocking(range, buffer_id, registration->md_bit, &key);
        if (reason == CIS_USABLE) {
            reason = finish_key(registration, &key);
        }

        cis_unlock();
    }

    if (reason == CIS_USABLE) {
        may_lack_one = list_chunks(registration, &key, allocations_before);
    } else {
        key = (cis_key_t){.reason = reason, .owner.process = cis_process.id};
    }

    cis_key_seal(&key);
    memcpy(packed, &key, sizeof(key));
    return may_lack_one;
}

void cis_registration_pack(cis_registration_t *registration, uint64_t address,
                           size_t length, uint16_t flags, void *packed)
{
    /* By the second time, the registration follows every new chunk. */
    if (pack_once(registration, address, length, flags, packed)) {
        pack_once(registration, address, length, flags, packed);
    }
}

uint64_t cis_registration_covers(uint64_t id, uint64_t start, uint64_t end)
{
    const cis_registration_t *registration = cis_table_get(&by_id, id);

    return ((registration != NULL) && (start >= registration->packed_start) &&
            (end <= registration->packed_end))
               ? registration->md_bit
               : 0;
}

uint64_t cis_domains_mask(void)
{
    cis_domain_t *domain;
    uint64_t mask = 0;

    ucs_list_for_each (domain, &domains, link) {
        mask |= domain->md_bit;
    }

    return mask;
}

/* Beyond 64 domains, some share a bit, and their exports end together. */
void cis_domain_init(cis_domain_t *domain)
{
    uint64_t mask = cis_domains_mask();

    domain->md_bit = (mask == UINT64_MAX) ? 1 : (~mask & (mask + 1));
    ucs_list_head_init(&domain->registrations);
    ucs_list_add_tail(&domains, &domain->link);
}

unsigned cis_domain_cleanup(cis_domain_t *domain)
{
    cis_registration_t *registration, *next;
    unsigned count = 0;

    ucs_list_for_each_safe (registration, next, &domain->registrations, link) {
        registration_free(registration);
        ++count;
    }

    ucs_list_del(&domain->link);
    if (ucs_list_is_empty(&domains)) {
        cis_table_clear(&by_id);
    }

    return count;
}
