/* SPDX-License-Identifier: BSD-3-Clause
 * The interface. It owns its endpoints, and one thread uses it at a time.
 */
#ifndef CIS_IFACE_H
#define CIS_IFACE_H

#include "abi/stock_iface.h"
#include "md.h"
#include "settings.h"

/* The same as stock's, or UCP would stripe one message over both. */
#define CIS_DEVICE_NAME "cuda"

typedef struct {
    uct_base_iface_t super;
    cis_iface_queue_t queue;
    cis_iface_traits_t traits;
    bool prefers_put;
    uint64_t fabric;
    cis_md_user_t md_user;
    cis_stock_pair_t stock_pair;
} cis_iface_t;

/* The adapters of abi/ call these. */
ucs_status_t cis_iface_open(uct_md_h tl_md, uct_worker_h worker,
                            const uct_iface_params_t *params,
                            const uct_iface_config_t *tl_config,
                            uct_iface_h *iface_p);

/* The cost of a put or a get. */
void cis_iface_estimate_perf(uct_iface_h tl_iface, bool is_get,
                             cis_abi_perf_t *perf);

/* NULL if the peer is reachable, else a constant that says why not. */
const char *cis_iface_why_unreachable(uct_iface_h tl_iface,
                                      const cis_abi_address_t *address);

#endif
