/* SPDX-License-Identifier: BSD-3-Clause
 * Starts and stops what all memory domains of a process share: the exporter,
 * the importer, the channel and our threads. Any thread may call these, without
 * the lock.
 */
#ifndef CIS_RUNTIME_H
#define CIS_RUNTIME_H

#include "base/process.h"
#include "export/registration.h"

#include <ucs/type/status.h>

typedef struct {
    unsigned registrations;
    uint64_t keys; /* They are no domain's, so only the last one counts them. */
} cis_leftovers_t;

ucs_status_t cis_domain_open(cis_domain_t *domain,
                             const cis_settings_t *settings);

/* Ends the domain's registrations and the exports that no other domain packed.
 * The last domain also ends all mappings, connections and threads. Its ifaces
 * must have drained. Not in a forked child. */
cis_leftovers_t cis_domain_close(cis_domain_t *domain);

#endif
