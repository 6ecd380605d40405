/* SPDX-License-Identifier: BSD-3-Clause
 * Registrations, and packing their keys.
 */
#include "registration.h"
#include "segment.h"
#include "state.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <inttypes.h>
#include <stdlib.h>

struct cis_registration {
    uint64_t id;
    uint64_t md_bit;
    uint64_t address;
    size_t length;
    /* Covers every export that it has packed. Under the lock. */
    uint64_t packed_start;
    uint64_t packed_end;
    ucs_list_link_t link;
};

cis_registration_t *cis_registration_create(cis_domain_t *domain,
                                            uint64_t address, size_t length)
{
    cis_registration_t *registration = malloc(sizeof(*registration));

    if ((registration == NULL) || cis_is_forked()) {
        return registration;
    }

    cis_lock();
    if (!cis_table_set(&cis_exporter.registrations,
                       cis_exporter.last_registration + 1, registration)) {
        cis_unlock();
        free(registration);
        return NULL;
    }

    *registration = (cis_registration_t){.id = ++cis_exporter.last_registration,
                                         .md_bit       = domain->md_bit,
                                         .address      = address,
                                         .length       = length,
                                         .packed_start = UINT64_MAX};
    ucs_list_add_tail(&domain->registrations, &registration->link);
    ++cis_stats[CIS_STAT_REGISTRATIONS];
    cis_unlock();
    return registration;
}

static void unlist(cis_registration_t *registration)
{
    cis_table_remove(&cis_exporter.registrations, registration->id);
    ucs_list_del(&registration->link);
    --cis_stats[CIS_STAT_REGISTRATIONS];
}

void cis_registration_destroy(cis_registration_t *registration, bool invalidate)
{
    if (cis_is_forked()) {
        return;
    }

    /* From unlisting to the notices the lock is held, or an importer could be
     * refused the key and still start what it has queued. */
    cis_lock();
    if (invalidate) {
        cis_export_catch_up_unlocking(cis_process.settings.revoke_timeout);
    }

    unlist(registration);
    if (invalidate) {
        ucs_debug("cuda_safe: invalidating registration %" PRIu64,
                  registration->id);
        cis_export_invalidate_unlocking(registration->packed_start,
                                        registration->packed_end,
                                        registration->id);
    }
    cis_unlock();
    free(registration);
}

static void note_packed(cis_registration_t *registration, uint64_t start,
                        uint64_t end)
{
    registration->packed_start = ucs_min(registration->packed_start, start);
    registration->packed_end   = ucs_max(registration->packed_end, end);
}

/* Its size is 0 unless the range lies within one. */
static cis_extent_t reservation_unlocking(cis_extent_t range,
                                          uint64_t buffer_id)
{
    const cis_export_t *known = cis_export_at(range.base, buffer_id);
    cis_extent_t found        = {0};

    if (known == NULL) {
        cis_unlock();
        found = cis_memory_reservation(range.base);
        cis_lock();
    } else if (known->key.kind == CIS_KIND_VMM) {
        found = known->memory.reservation;
    }

    return (((range.base - found.base) < found.size) &&
            (range.size <= (found.base + found.size - range.base)) &&
            (found.size <= CIS_MAX_SEGMENT_SIZE))
               ? found
               : (cis_extent_t){0};
}

static cis_reason_t pack_unlocking(cis_registration_t *registration,
                                   cis_extent_t range, uint64_t buffer_id,
                                   uint32_t flags, void *packed)
{
    cis_extent_t reservation = reservation_unlocking(range, buffer_id);
    cis_export_t *export;
    cis_reason_t reason;
    cis_span_key_t span;

    flags |= CIS_KEY_EXTENDED;
    if (reservation.size == 0) {
        reason = cis_export_for_unlocking(range.base, range.size, buffer_id,
                                          &export);
        if (reason == CIS_USABLE) {
            export->md_mask |= registration->md_bit;
            cis_export_revive(export);
            note_packed(registration, export->range.start, export->range.end);
            cis_key_write(&export->key, registration->id,
                          flags | cis_channel_key_flags(), packed);
        }

        return reason;
    }

    reason = cis_segment_pack_unlocking(reservation, range, buffer_id,
                                        registration->md_bit, &span);
    if (reason == CIS_USABLE) {
        note_packed(registration, span.start, span.end);
        span.registration = registration->id;
        span.flags        = flags | cis_channel_key_flags();
        cis_span_key_seal(&span);
        memcpy(packed, &span, sizeof(span));
    }

    return reason;
}

void cis_registration_pack(cis_registration_t *registration, uint64_t address,
                           size_t length, uint32_t flags, void *packed)
{
    cis_key_body_t refusal = {.kind   = CIS_KIND_NONE,
                              .reason = CIS_REASON_NO_CONTEXT};
    unsigned long long buffer_id;

    if (!cis_is_forked()) {
        cis_extent_t range =
            (address != 0)
                ? (cis_extent_t){address, length}
                : (cis_extent_t){registration->address, registration->length};

        /* A failure leaves 0, which matches no export and gets a closer look.
         */
        cis_driver_buffer_id(range.base, &buffer_id);
        cis_lock();
        refusal.reason =
            pack_unlocking(registration, range, buffer_id, flags, packed);
        cis_unlock();
    }

    if (refusal.reason != CIS_USABLE) {
        cis_key_seal(&refusal);
        cis_key_write(&refusal, 0, 0, packed);
    }
}

uint64_t cis_registration_covers(uint64_t id, uint64_t start, uint64_t end)
{
    const cis_registration_t *registration =
        cis_table_get(&cis_exporter.registrations, id);

    /* A list's bounds are rounded outwards. */
    return ((registration != NULL) &&
            ((start + CIS_LIST_UNIT) > registration->packed_start) &&
            (end < (registration->packed_end + CIS_LIST_UNIT)))
               ? registration->md_bit
               : 0;
}

bool cis_registration_is_live(uint64_t id)
{
    return cis_table_get(&cis_exporter.registrations, id) != NULL;
}

uint64_t cis_domains_mask(void)
{
    cis_domain_t *domain;
    uint64_t mask = 0;

    ucs_list_for_each (domain, &cis_exporter.domains, link) {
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
    ucs_list_add_tail(&cis_exporter.domains, &domain->link);
}

unsigned cis_domain_cleanup(cis_domain_t *domain)
{
    cis_registration_t *registration, *next;
    unsigned count = 0;

    ucs_list_for_each_safe (registration, next, &domain->registrations, link) {
        unlist(registration);
        free(registration);
        ++count;
    }

    ucs_list_del(&domain->link);
    return count;
}
