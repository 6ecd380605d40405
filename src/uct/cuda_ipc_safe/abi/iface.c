/* SPDX-License-Identifier: BSD-3-Clause
 * Sets up UCX's part of an interface, and adapts its private operations. */
#include "adapter.h"

#include <stdio.h>

#define REACHABLE_PARAM(params, bit, member, fallback)                         \
    CIS_ABI_PARAM(params, UCT_IFACE_IS_REACHABLE_FIELD_##bit, member, fallback)

static ucs_status_t estimate_perf(uct_iface_h iface, uct_perf_attr_t *attr)
{
    uct_ep_operation_t op = CIS_ABI_PARAM(attr, UCT_PERF_ATTR_FIELD_OPERATION,
                                          operation, UCT_EP_OP_PUT_ZCOPY);
    cis_abi_perf_t perf;
    ucs_status_t status;

    /* UCX's own answer also covers the fields that we have no view on. */
    status = uct_base_iface_estimate_perf(iface, attr);
    if (status != UCS_OK ||
        (op != UCT_EP_OP_PUT_ZCOPY && op != UCT_EP_OP_GET_ZCOPY)) {
        return status;
    }

    /* The copy is asynchronous, and the other side takes no part in it. */
    cis_abi_transport->estimate_perf(iface, &perf);
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_SEND_PRE_OVERHEAD) {
        attr->send_pre_overhead = perf.send_pre_overhead;
    }
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_SEND_POST_OVERHEAD) {
        attr->send_post_overhead = 0;
    }
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_RECV_OVERHEAD) {
        attr->recv_overhead = 0;
    }
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_BANDWIDTH) {
        attr->bandwidth = perf.bandwidth;
    }
#if CIS_UCX_SINCE(19)
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_PATH_BANDWIDTH) {
        attr->path_bandwidth = perf.bandwidth;
    }
#endif
    if (attr->field_mask & UCT_PERF_ATTR_FIELD_LATENCY) {
        attr->latency = perf.latency;
    }

    return UCS_OK;
}

static int is_reachable(uct_iface_h iface,
                        const uct_iface_is_reachable_params_t *params)
{
    char *info = REACHABLE_PARAM(params, INFO_STRING, info_string, NULL);
    size_t info_size =
        REACHABLE_PARAM(params, INFO_STRING_LENGTH, info_string_length, 0);
    cis_abi_address_t address = {
        .device = REACHABLE_PARAM(params, DEVICE_ADDR, device_addr, NULL),
        .iface  = REACHABLE_PARAM(params, IFACE_ADDR, iface_addr, NULL),
#if CIS_UCX_SINCE(18)
        .device_length =
            REACHABLE_PARAM(params, DEVICE_ADDR_LENGTH, device_addr_length,
                            CIS_ABI_LENGTH_UNKNOWN),
        .iface_length =
            REACHABLE_PARAM(params, IFACE_ADDR_LENGTH, iface_addr_length,
                            CIS_ABI_LENGTH_UNKNOWN),
#else
        .device_length = CIS_ABI_LENGTH_UNKNOWN,
        .iface_length  = CIS_ABI_LENGTH_UNKNOWN,
#endif
        .same_device_only =
            (params->field_mask & UCT_IFACE_IS_REACHABLE_FIELD_SCOPE) &&
            params->scope == UCT_IFACE_REACHABILITY_SCOPE_DEVICE,
    };
    const char *why = cis_abi_transport->why_unreachable(iface, &address);

    if (info != NULL) {
        snprintf(info, info_size, "%s", (why == NULL) ? "" : why);
    }

    return why == NULL;
}

static int is_connected(uct_ep_h ep, const uct_ep_is_connected_params_t *params)
{
    cis_abi_address_t address = {
        .device = CIS_ABI_PARAM(params, UCT_EP_IS_CONNECTED_FIELD_DEVICE_ADDR,
                                device_addr, NULL),
        .iface  = CIS_ABI_PARAM(params, UCT_EP_IS_CONNECTED_FIELD_IFACE_ADDR,
                                iface_addr, NULL),
        .device_length = CIS_ABI_LENGTH_UNKNOWN,
        .iface_length  = CIS_ABI_LENGTH_UNKNOWN,
    };

    return cis_abi_transport->is_connected(ep, &address);
}

static void vfs_refresh(uct_iface_h iface)
{
}

static uct_iface_internal_ops_t internal_ops = {
    .iface_estimate_perf   = estimate_perf,
    .iface_vfs_refresh     = vfs_refresh,
    .iface_is_reachable_v2 = is_reachable,
    .ep_is_connected       = is_connected,
    .ep_query              = cis_abi_unsupported,
    .ep_invalidate         = cis_abi_unsupported,
    .ep_connect_to_ep_v2   = cis_abi_unsupported,
#if CIS_UCX_HAS_IFACE_QUERY_V2
    .iface_query_v2 = uct_iface_base_query_v2,
#endif
#if UCT_VERNO_MINOR == 20
    .iface_mem_element_pack = cis_abi_unsupported,
#endif
#if CIS_UCX_SINCE(20)
    .ep_get_device_ep = cis_abi_unsupported,
#endif
#if CIS_UCX_SINCE(22)
    .ep_put_sgl_zcopy = cis_abi_unsupported,
#endif
#if CIS_UCX_SINCE(23)
    .ep_get_sgl_zcopy     = cis_abi_unsupported,
    .ep_outstanding_purge = cis_abi_unsupported,
#endif
};

ucs_status_t cis_abi_iface_init(uct_base_iface_t *iface,
                                const uct_iface_ops_t *ops, uct_md_h md,
                                uct_worker_h worker,
                                const uct_iface_params_t *params,
                                const uct_iface_config_t *config)
{
    uct_iface_ops_t all_ops = *ops;

    all_ops.iface_is_reachable = uct_base_iface_is_reachable;
    return UCS_CLASS_INIT(uct_base_iface_t, iface, &all_ops, &internal_ops, md,
                          worker, params, config, ucs_stats_get_root(),
                          cis_abi_transport->transport_name);
}

void cis_abi_iface_cleanup(uct_base_iface_t *iface)
{
    UCS_CLASS_CLEANUP_CALL(&uct_base_iface_t_class, iface);
}
