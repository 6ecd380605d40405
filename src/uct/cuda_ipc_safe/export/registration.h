/* SPDX-License-Identifier: BSD-3-Clause
 * Registrations, and packing their keys.
 *
 * A registration is only a name under which keys can be invalidated. The work
 * waits for packing, which alone is told the true range. A domain owns its
 * registrations; any thread may use them.
 */
#ifndef CIS_REGISTRATION_H
#define CIS_REGISTRATION_H

#include "cuda/kind.h"

/* The shared side of a memory domain. Under the lock. */
typedef struct {
    uint64_t md_bit; /* Its bit in the exports that it packed. */
    ucs_list_link_t registrations;
    ucs_list_link_t link;
} cis_domain_t;

typedef struct cis_registration cis_registration_t;

/* Without the lock: */

/* NULL if out of memory. */
cis_registration_t *cis_registration_create(cis_domain_t *domain,
                                            uint64_t address, size_t length);

/* With invalidate, its keys stop working at once. Running copies are waited for
 * up to SHORT_TIMEOUT, and fail after that. */
void cis_registration_destroy(cis_registration_t *registration,
                              bool invalidate);

/* Always writes a key; if the memory cannot be shared, one that says why.
 * Address 0 stands for the registered range. CIS_KEY_CHUNK_TABLE in flags only
 * allows a table. */
void cis_registration_pack(cis_registration_t *registration, uint64_t address,
                           size_t length, uint16_t flags, void *packed);

/* The application has just mapped memory there, or is freeing it. Brings the
 * table of chunks up to date if a key that names it overlaps the range. */
void cis_registrations_follow(uint64_t address, size_t length, bool is_mapped);

/* With the lock held: */

/* The bit of its domain if it lives and has packed that range, else 0. */
uint64_t cis_registration_covers(uint64_t id, uint64_t start, uint64_t end);

void cis_domain_init(cis_domain_t *domain);

/* Ends its registrations, and returns how many there were. */
unsigned cis_domain_cleanup(cis_domain_t *domain);

/* The bits of all open domains. */
uint64_t cis_domains_mask(void);

#endif
