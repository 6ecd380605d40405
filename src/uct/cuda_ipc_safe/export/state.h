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
#include "base/ranges.h"
#include "base/stats.h"
#include "base/table.h"

typedef struct {
    ucs_list_link_t domains;
    cis_table_t registrations; /* By id. */
    uint64_t last_registration;

    ucs_list_link_t exports;
    cis_table_t by_id;    /* By its first word. */
    cis_table_t by_start; /* Chains, by the buffer id of the first chunk. */
    cis_ranges_t by_range;
    cis_ranges_t segments;
    cis_table_t segments_by_id;
    uint64_t last_serial;
    /* Whose free was reported, and has not been seen to happen. */
    ucs_list_link_t freed;
    ucs_list_link_t mapped; /* Those with subscribers. */
    size_t mapped_count;

    ucs_list_link_t clients;  /* Oldest first. */
    ucs_list_link_t requests; /* For the worker, oldest first. */
    uint64_t last_sequence;
} cis_exporter_t;

extern cis_exporter_t cis_exporter;

#endif
