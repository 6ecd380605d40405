/* SPDX-License-Identifier: BSD-3-Clause
 * The exporter: all that this process has offered to others.
 *
 *   domain -> registration        export -> subscription <- client
 *
 * All of it is under the lock.
 */
#ifndef CIS_EXPORT_STATE_H
#define CIS_EXPORT_STATE_H

#include "base/process.h"
#include "base/stats.h"
#include "base/table.h"
#include "ranges.h"

typedef struct {
    ucs_list_link_t domains;
    uint64_t last_registration;

    ucs_list_link_t exports;
    cis_table_t by_id;    /* By its first word. */
    cis_table_t by_start; /* Chains, by the buffer id of the first chunk. */
    cis_ranges_t by_range;
    uint64_t last_serial;
    unsigned ended_but_held;

    ucs_list_link_t clients; /* Oldest first. */
    size_t subscription_count;
    uint64_t last_sequence;
} cis_exporter_t;

extern cis_exporter_t cis_exporter;

#endif
