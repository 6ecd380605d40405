/* SPDX-License-Identifier: BSD-3-Clause
 * The state that all memory domains of a process share, from the opening of
 * the first to the closing of the last.
 *
 * It is static, so that a key may be released at any later time.
 */
#ifndef CIS_PROCESS_H
#define CIS_PROCESS_H

#include "base/id.h"
#include "base/lock.h"

#include <ucs/datastruct/list.h>
#include <ucs/type/status.h>

/* Times are in seconds. Filled by UCX's config parser, hence the types. */
typedef struct {
    int cache;
    unsigned long cache_max_regions;
    size_t cache_max_size;
    double cache_idle_time;
    int channel;
    double revoke_timeout;
    double peer_timeout;
    double check_interval;
} cis_settings_t;

/* The shared side of a memory domain. Under the lock. */
typedef struct {
    uint64_t mark; /* Its bit in the exports that it packed. */
    ucs_list_link_t registrations;
    ucs_list_link_t link;
} cis_domain_t;

typedef struct {
    /* Constant while a domain is open; the first one's settings count. */
    cis_settings_t settings;
    cis_id_t id;
    uint64_t node;
    uint64_t network;

    /* Under the lock. */
    ucs_list_link_t domains;
    bool running;       /* False without a domain: nothing new may start. */
    unsigned attaching; /* Threads that are opening a mapping. */
} cis_process_t;

typedef struct {
    unsigned registrations;
    uint64_t keys; /* They are no domain's, so only the last one counts them. */
} cis_leftovers_t;

extern CIS_HIDDEN cis_process_t cis_process;

/* Any thread may call these, without the lock. */

ucs_status_t cis_domain_open(cis_domain_t *domain,
                             const cis_settings_t *settings);

/* Ends the domain's registrations and the exports that no other domain packed.
 * The last domain also ends all mappings, connections and threads. Its ifaces
 * must have drained. */
cis_leftovers_t cis_domain_close(cis_domain_t *domain);

#endif
