/* SPDX-License-Identifier: BSD-3-Clause
 * Ending an operation that UCP would repeat for ever.
 */

#include "failover.h"

#include "loaded.h"
#include "series.h"

/* The start of ucp_request_t's send member, in UCX 1.22 and 1.23. */
typedef struct {
    void *ep;
    uint64_t unused[8];
    size_t length;
    size_t offset; /* It has been posted up to here. */
    uintptr_t buffer;
} cis_ucp_send_t;

void cis_abi_fail_ucp_ep(const uct_completion_t *comp, uintptr_t local,
                         ucs_status_t status)
{
    /* From there to the completion: 1.22 has the first, and NIXL's 1.23 the
     * second. The buffer and its offset show which it is. */
    static const size_t gaps[] = {32, 24};
    void (*fail)(void *ep, uint64_t lanes, ucs_status_t status) =
        cis_loaded_symbol(comp->func, "ucp_ep_set_lanes_failed_schedule");

    if (!cis_abi_series->failover_ends_with_ep || (fail == NULL) ||
        (comp->func !=
         cis_loaded_symbol(comp->func, "ucp_proto_request_zcopy_completion"))) {
        return;
    }

    for (size_t i = 0; i < ucs_static_array_size(gaps); ++i) {
        const cis_ucp_send_t *send =
            (const void *)((const char *)comp - gaps[i] - sizeof(*send));

        if (((local - send->buffer) < send->offset) &&
            (send->offset <= send->length)) {
            fail(send->ep, 0, status); /* No lanes stands for all. */
            return;
        }
    }
}
