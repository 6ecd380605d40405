/* SPDX-License-Identifier: BSD-3-Clause
 * Sets up UCX's part of an interface. */
#include "adapter.h"

/* UCX's macros take the class by its name. */
#define uct_base_iface_t_class                                                 \
    (*(ucs_class_t *)cis_abi_imports.uct_base_iface_t_class_address)

ucs_status_t cis_abi_iface_init(uct_base_iface_t *iface,
                                const uct_iface_ops_t *ops, uct_md_h md,
                                uct_worker_h worker,
                                const uct_iface_params_t *params,
                                const uct_iface_config_t *config)
{
    uct_iface_ops_t all_ops = *ops;

    all_ops.iface_is_reachable = uct_base_iface_is_reachable;
    return UCS_CLASS_INIT(uct_base_iface_t, iface, &all_ops,
                          cis_abi_series->internal_ops, md, worker, params,
                          config, ucs_stats_get_root(), CIS_TRANSPORT_NAME);
}

void cis_abi_iface_cleanup(uct_base_iface_t *iface)
{
    UCS_CLASS_CLEANUP_CALL(&uct_base_iface_t_class, iface);
}
