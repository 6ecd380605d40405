/* SPDX-License-Identifier: BSD-3-Clause
 * Ending an operation that UCP would repeat for ever.
 *
 * In its failover mode UCP takes no error for final while its endpoint lives.
 * UCT's error handler fails only our lane, and UCP 1.22 then crashes when it
 * moves a request with a GPU's key to another. So the whole endpoint must fail,
 * for which UCT has no call.
 */

#ifndef CIS_ABI_FAILOVER_H
#define CIS_ABI_FAILOVER_H

#include <uct/api/uct.h>

/* Has UCP fail the endpoint of the request that comp is part of. It does
 * nothing unless that is a put or get of UCP's whose one buffer holds local.
 * Call it from progress, while the request is outstanding. */
void cis_abi_fail_ucp_ep(const uct_completion_t *comp, uintptr_t local,
                         ucs_status_t status);

#endif
