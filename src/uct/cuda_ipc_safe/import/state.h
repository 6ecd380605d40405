/* SPDX-License-Identifier: BSD-3-Clause
 * The importer: all that this process holds of its peers' memory.
 *
 *   peer <- import (its export) <- mapping (on a device) <- binding (of an
 * rkey)
 *
 * Each lives as long as anything to its right. All is under the lock, but the
 * atomic members may be read without.
 */
#ifndef CIS_IMPORT_STATE_H
#define CIS_IMPORT_STATE_H

#include "base/lock.h"
#include "base/process.h"
#include "base/ranges.h"
#include "base/stats.h"
#include "base/table.h"

/* Who is to close a mapping. */
typedef enum {
    CIS_BY_CALLER,   /* The application's thread, before its call returns. */
    CIS_BY_PROGRESS, /* Any of its threads, in progress or unpack. */
    CIS_BY_REAPER,
    CIS_BY_WORKER,
    CIS_BY_NOBODY, /* Until its place is needed. */
    CIS_CLOSER_LAST
} cis_closer_t;

typedef struct {
    ucs_list_link_t peers;
    cis_table_t by_process; /* By the first word of their id, like the next. */
    cis_table_t ep_counts;
    uint64_t last_sequence;
    bool warned_of_no_channel;
    unsigned opening; /* Threads that are in cis_binding_open. */

    cis_table_t by_id; /* Unrevoked imports, by the first word of their id. */
    cis_ranges_t by_range; /* All imports, by their owners' addresses. */
    unsigned ctx_deaths_seen;

    ucs_list_link_t idle; /* Mappings, least recently used first. */
    ucs_list_link_t to_close[CIS_CLOSER_LAST];
    atomic_bool progress_has_work; /* Its list may not be empty. */
    unsigned closing;              /* With the driver. */
    double last_close;             /* When one began, or a wait for one. */
    uint64_t closed;
    /* Of the mappings that are open. */
    size_t open_count;
    size_t open_bytes;
    size_t expirable_count;

    /* A copy holds up a close or an answer. The worker then calls release_pins,
     * without the lock, until that returns false. */
    bool pins_wanted;
    bool (*release_pins)(void);
    /* Counts the times that bindings have lost their reads. */
    atomic_uint losses;
} cis_importer_t;

extern cis_importer_t cis_importer;

#endif
