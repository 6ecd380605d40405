/* SPDX-License-Identifier: BSD-3-Clause
 * The types of memory that UCP may give us, and what it is told that they cost.
 * Any thread may call these, without the lock.
 *
 * By default UCX calls all pool memory managed, so that type brings both
 * exportable pools and memory that nobody can share. Host memory can only be
 * the local end of a copy. UCP cannot be told what a copy is for, and weighs
 * ours for its staging too: each estimate must leave it no new reason to take
 * a GPU's memory for that.
 *
 * We could call exportable pools CUDA memory ourselves, but a type holds for
 * every peer and transport. A stock peer's messages would then lose their IPC
 * or gain staging, and gdr_copy would be offered what it cannot register.
 */
#ifndef CIS_MEMORY_TYPES_H
#define CIS_MEMORY_TYPES_H

#include "abi/abi.h"

/* Whether we must take the managed type to get pools, and can afford to. */
bool cis_memory_types_include_managed(void);

void cis_memory_types_offer(bool with_managed, cis_abi_md_attr_t *attr);

/* Turns the cost of a copy between two GPUs into that of this one. False if UCP
 * must not plan such a copy at all. */
bool cis_memory_types_estimate(const cis_abi_copy_t *copy,
                               cis_abi_perf_t *perf);

#endif
