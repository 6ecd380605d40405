/* SPDX-License-Identifier: BSD-3-Clause
 * Registrations, and packing their keys.
 */
#include "registration.h"
#include "export.h"
#include "state.h"

#include <ucs/sys/math.h>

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

    cis_lock();
    unlist(registration);
    if (invalidate) {
        cis_export_invalidate_unlocking(registration->packed_start,
                                        registration->packed_end,
                                        registration->id);
    }
    cis_unlock();
    free(registration);
}

void cis_registration_pack(cis_registration_t *registration, uint64_t address,
                           size_t length, uint32_t flags, void *packed)
{
    unsigned long long buffer_id;
    cis_export_t *export;
    cis_reason_t reason;

    if (ucs_unlikely(address == 0)) {
        address = registration->address;
        length  = registration->length;
    }

    /* A failure leaves 0, which matches no export and leads to a closer look.
     */
    cis_driver_buffer_id(address, &buffer_id);

    cis_lock();
    reason = cis_is_forked() ? CIS_REASON_NO_CONTEXT
                             : cis_export_for_unlocking(address, length,
                                                        buffer_id, &export);
    if (reason == CIS_USABLE) {
        export->md_mask |= registration->md_bit;
        registration->packed_start =
            ucs_min(registration->packed_start, export->key.base);
        registration->packed_end = ucs_max(registration->packed_end,
                                           export->key.base + export->key.size);
        cis_key_write(&export->key, registration->id, flags | CIS_KEY_EXTENDED,
                      packed);
    } else {
        cis_key_body_t refusal = {.kind = CIS_KIND_NONE, .reason = reason};

        cis_key_seal(&refusal);
        cis_key_write(&refusal, 0, 0, packed);
    }
    cis_unlock();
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
