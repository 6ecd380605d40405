/* SPDX-License-Identifier: BSD-3-Clause
 * The importer: all that this process holds of its peers' memory.
 *
 *   import (a peer's export) <- mapping (on one device) <- binding (of an rkey)
 *
 * Each lives as long as anything to its right. All of it is under the lock.
 */
#ifndef CIS_IMPORT_STATE_H
#define CIS_IMPORT_STATE_H

#include "base/lock.h"
#include "base/process.h"
#include "base/stats.h"
#include "base/table.h"

typedef struct {
    ucs_list_link_t peers;
    uint64_t last_sequence;
    unsigned opening; /* Threads that are in cis_binding_open. */

    cis_table_t by_id; /* Unrevoked imports, by the first word of their id. */
    ucs_list_link_t imports;
    unsigned ctx_deaths_seen;

    ucs_list_link_t idle; /* Mappings, least recently used first. */
    /* Due to be closed. The application's thread closes what it evicts, as it
     * could otherwise end the context under the reaper. */
    ucs_list_link_t evicted;
    ucs_list_link_t retired;
    unsigned closing;
    uint64_t closed;
    /* Of the mappings that are open. */
    size_t open_count;
    size_t open_bytes;
    size_t expirable_count;
} cis_importer_t;

extern cis_importer_t cis_importer;

#endif
