/* SPDX-License-Identifier: BSD-3-Clause
 * Registrations, and packing their keys.
 */
#include "export/registration.h"
#include "base/stats.h"
#include "export/export.h"

#include <stdlib.h>

struct cis_registration {
    uint64_t id;
    uint64_t mark;
    uint64_t address;
    size_t length;
    /* Covers every export that it has packed. Under the lock. */
    uint64_t packed_start;
    uint64_t packed_end;
    /* The lone chunk that it packed last, while cis_exports_ended is as noted.
     */
    const cis_export_t *recent;
    uint64_t recent_ended;
    unsigned long long recent_id;
    ucs_list_link_t link;
};

static uint64_t last_id;

cis_registration_t *cis_registration_create(cis_domain_t *domain,
                                            uint64_t address, size_t length)
{
    cis_registration_t *registration = malloc(sizeof(*registration));

    if (registration == NULL) {
        return NULL;
    }

    cis_lock();
    *registration = (cis_registration_t){.id           = ++last_id,
                                         .mark         = domain->mark,
                                         .address      = address,
                                         .length       = length,
                                         .packed_start = UINT64_MAX,
                                         .recent_ended = UINT64_MAX};
    ucs_list_add_tail(&domain->registrations, &registration->link);
    ++cis_stats[CIS_STAT_REGISTRATIONS];
    cis_unlock();
    return registration;
}

static void unlist(cis_registration_t *registration)
{
    ucs_list_del(&registration->link);
    --cis_stats[CIS_STAT_REGISTRATIONS];
}

void cis_registration_destroy(cis_registration_t *registration, bool invalidate)
{
    cis_lock();
    unlist(registration);
    if (invalidate) {
        cis_export_invalidate(registration->packed_start,
                              registration->packed_end, registration->id);
    }
    cis_unlock();
    free(registration);
}

static __attribute__((cold)) void pack_refusal(cis_reason_t reason,
                                               void *packed)
{
    cis_key_body_t body = {.kind = CIS_KIND_NONE, .reason = reason};

    cis_key_seal(&body);
    cis_key_write(&body, 0, 0, packed);
}

static void remember(cis_registration_t *registration, cis_export_t *export)
{
    uint64_t end = export->key.base + export->key.size;

    export->marks |= registration->mark;
    if (export->key.base < registration->packed_start) {
        registration->packed_start = export->key.base;
    }

    if (end > registration->packed_end) {
        registration->packed_end = end;
    }

    if (export->memory.chunk_count == 1) {
        registration->recent       = export;
        registration->recent_ended = cis_exports_ended;
        registration->recent_id    = export->memory.chunks[0].buffer_id;
    }
}

/* Releases the lock. */
static __attribute__((noinline)) void
pack_slowly(cis_registration_t *registration, uint64_t address, size_t length,
            uint64_t buffer_id, uint32_t flags, void *packed)
{
    cis_export_t *export;
    cis_reason_t reason = cis_export_for(address, length, buffer_id, &export);

    if (reason != CIS_USABLE) {
        cis_unlock();
        pack_refusal(reason, packed);
        return;
    }

    remember(registration, export);
    cis_key_write(&export->key, registration->id, flags, packed);
    cis_unlock();
}

void cis_registration_pack(cis_registration_t *registration, uint64_t address,
                           size_t length, uint32_t flags, void *packed)
{
    unsigned long long buffer_id;

    if (ucs_unlikely(address == 0)) {
        address = registration->address;
        length  = registration->length;
    }

    /* A failure leaves 0, which matches no export and leads to a closer look.
     */
    cis_driver_buffer_id(address, &buffer_id);

    cis_lock();
    if (ucs_likely((registration->recent_ended == cis_exports_ended) &&
                   (registration->recent_id == buffer_id))) {
        const cis_key_body_t *key = &registration->recent->key;

        if (ucs_likely(length <= (key->base + key->size - address))) {
            cis_key_write(key, registration->id, flags, packed);
            cis_unlock();
            return;
        }
    }

    pack_slowly(registration, address, length, buffer_id, flags, packed);
}

bool cis_registration_is_live(uint64_t id)
{
    cis_registration_t *registration;
    cis_domain_t *domain;

    ucs_list_for_each (domain, &cis_process.domains, link) {
        ucs_list_for_each (registration, &domain->registrations, link) {
            if (registration->id == id) {
                return true;
            }
        }
    }

    return false;
}

unsigned cis_registration_end_all(cis_domain_t *domain)
{
    cis_registration_t *registration, *next;
    unsigned count = 0;

    ucs_list_for_each_safe (registration, next, &domain->registrations, link) {
        unlist(registration);
        free(registration);
        ++count;
    }

    return count;
}
