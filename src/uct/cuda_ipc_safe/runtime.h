/* SPDX-License-Identifier: BSD-3-Clause
 * Starts and stops what all memory domains of a process share: the exporter,
 * the importer, the channel and our threads. Any thread may call these, without
 * the lock.
 */
#ifndef CIS_RUNTIME_H
#define CIS_RUNTIME_H

#include "base/process.h"
#include "cuda/hook_table.h"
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

/* For the hooks. */

/* failure is NULL if they are set, and else lives for good. */
void cis_runtime_note_hooks(const char *failure, bool sees_frees,
                            void (*await_frees)(void));

/* Before the driver frees memory, which is just when CUDA wants the importers
 * to have closed it. Our own unmaps arrive here too. */
void cis_runtime_before_free(uint64_t address, size_t length);
void cis_runtime_after_allocation(uint64_t address, size_t length);

/* Before the first of those, if the call is cuMemUnmap. */
void cis_runtime_before_unmap(uint64_t address, size_t length);

/* These bracket a call of the driver's. Before a context ends, its exports have
 * ended, its copies have finished, and its guests have left it. Only after a
 * release can anybody tell that it was the last, so that is dealt with then. */
void cis_runtime_before_call(const cis_hooked_call_t *call,
                             cis_call_state_t *state);
void cis_runtime_after_call(const cis_hooked_call_t *call,
                            const cis_call_state_t *state, CUresult result);

#endif
