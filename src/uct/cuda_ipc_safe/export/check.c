/* SPDX-License-Identifier: BSD-3-Clause
 * Looking for memory that went without a word from UCM.
 */
#include "check.h"
#include "export.h"
#include "state.h"

#include <ucs/sys/math.h>

void cis_exports_check_unlocking(void)
{
    ucs_list_link_t *mapped = &cis_exporter.mapped;
    unsigned budget         = CIS_CHECK_BUDGET;

    /* The list changes while the lock is released, so turn it like a wheel. */
    for (size_t left = cis_exporter.mapped_count;
         (left > 0) && (budget > 0) && !ucs_list_is_empty(mapped) &&
         !cis_process.exiting;
         --left) {
        cis_export_t *export =
            ucs_list_head(mapped, cis_export_t, subscribers.link);
        unsigned first = export->next_to_check;
        unsigned count = ucs_min(export->memory.chunk_count - first, budget);

        export->next_to_check = (first + count) % export->memory.chunk_count;
        if (export->next_to_check == 0) {
            ucs_list_del(&export->subscribers.link);
            ucs_list_add_tail(mapped, &export->subscribers.link);
        }

        /* What is gone costs no budget: a reset takes all of it at once. */
        if (cis_export_check_unlocking(export, first, first + count) !=
            CIS_REASON_STALE_KEY) {
            budget -= count;
        }
    }
}
