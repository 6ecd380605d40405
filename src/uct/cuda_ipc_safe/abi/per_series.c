/* SPDX-License-Identifier: BSD-3-Clause
 * The adapters for the series CIS_UCX_MINOR. */
#include "adapter.h"
#include "md.h"
#include "series.h"

#include <ucs/sys/preprocessor.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Fills each cis_abi_unused_slot_t. */
static ucs_status_t unsupported(void)
{
    return UCS_ERR_UNSUPPORTED;
}

/* Components */

static ucs_status_t rkey_unpack(uct_component_h component, const void *packed,
#if CIS_UCX_SINCE(19)
                                const uct_rkey_unpack_params_t *params,
#endif
                                uct_rkey_t *rkey_p, void **handle_p)
{
#if CIS_UCX_SINCE(19)
    ucs_sys_device_t local_device =
        CIS_ABI_PARAM(params, UCT_RKEY_UNPACK_FIELD_SYS_DEVICE, sys_device,
                      UCS_SYS_DEVICE_ID_UNKNOWN);
#else
    ucs_sys_device_t local_device = UCS_SYS_DEVICE_ID_UNKNOWN;
#endif

    *handle_p = NULL;
    return cis_abi_transport->rkey_unpack(packed, local_device, rkey_p);
}

static void fill_component(struct uct_component *component)
{
    component->cm_open     = unsupported;
    component->rkey_unpack = rkey_unpack;
}

/* Memory domains */

/* UCX clears attr before the call, and adds the component's name after it. */
static ucs_status_t md_query(uct_md_h md, uct_md_attr_v2_t *attr)
{
    cis_abi_md_attr_t ours = {0};

    cis_abi_transport->md_query(md, &ours);

    attr->flags            = ours.flags;
    attr->reg_mem_types    = ours.reg_mem_types;
    attr->cache_mem_types  = ours.cache_mem_types;
    attr->access_mem_types = ours.access_mem_types;
    attr->rkey_packed_size = ours.rkey_packed_size;
    attr->max_reg          = SIZE_MAX;
    attr->reg_alignment    = 1;
    memset(&attr->local_cpus, 0xff, sizeof(attr->local_cpus));
    return UCS_OK;
}

static uct_md_ops_t md_ops = {
    .close              = cis_abi_md_close,
    .query              = md_query,
    .mem_alloc          = unsupported,
    .mem_free           = unsupported,
    .mem_advise         = unsupported,
    .mem_reg            = cis_abi_mem_reg,
    .mem_dereg          = cis_abi_mem_dereg,
    .mem_query          = unsupported,
    .mkey_pack          = cis_abi_mkey_pack,
    .mem_attach         = unsupported,
    .detect_memory_type = unsupported,
#if CIS_UCX_SINCE(21)
    .mem_elem_pack = unsupported,
#endif
#if CIS_UCX_SINCE(23)
    .mem_elem_release = unsupported,
#endif
};

/* Interfaces */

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
    .ep_query              = unsupported,
    .ep_invalidate         = unsupported,
    .ep_connect_to_ep_v2   = unsupported,
#if CIS_UCX_HAS_IFACE_QUERY_V2
    .iface_query_v2 = uct_iface_base_query_v2,
#endif
#if CIS_UCX_MINOR == 20
    .iface_mem_element_pack = unsupported,
#endif
#if CIS_UCX_SINCE(20)
    .ep_get_device_ep = unsupported,
#endif
#if CIS_UCX_SINCE(22)
    .ep_put_sgl_zcopy = unsupported,
#endif
#if CIS_UCX_SINCE(23)
    .ep_get_sgl_zcopy     = unsupported,
    .ep_outstanding_purge = unsupported,
#endif
};

/* Settings */

#if CIS_UCX_SINCE(17)
static void no_more_doc(void *text, const void *arg)
{
}
#endif

static ucs_config_field_t *convert_settings(const ucs_config_field_t *table)
{
    cis_own_ucs_config_field_t *copy;
    size_t count = 0;

    while (table[count].name != NULL) {
        ++count;
    }

    copy = calloc(count + 1, sizeof(*copy));
    for (size_t i = 0; copy != NULL && i < count; ++i) {
        const ucs_config_parser_t *parser = &table[i].parser;

        copy[i] = (cis_own_ucs_config_field_t){table[i].name,
                                               table[i].dfl_value,
                                               table[i].doc,
                                               table[i].offset,
                                               {parser->read, parser->write,
                                                parser->clone, parser->release,
                                                parser->help,
#if CIS_UCX_SINCE(17)
                                                no_more_doc,
#endif
                                                parser->arg}};

        /* CIS_ABI_IFACE_CONFIG_BASE. UCX knows it by its reader's address. */
        if (parser->read == ucs_config_sscanf_table) {
            copy[i].parser.read = CIS_ABI_IMPORTED(ucs_config_sscanf_table);
            copy[i].parser.arg  = CIS_ABI_IMPORTED(uct_iface_config_table);
        }
    }
    return (ucs_config_field_t *)copy;
}

const cis_abi_series_t UCS_PP_TOKENPASTE(cis_abi_series_, CIS_UCX_MINOR) = {
#if CIS_UCX_SINCE(21)
    .md_flags = UCT_MD_FLAG_MEMTYPE_COPY | UCT_MD_FLAG_RKEY_PTR,
#elif CIS_UCX_SINCE(19)
    .md_flags = UCT_MD_FLAG_MEMTYPE_COPY,
#endif
#if CIS_UCX_SINCE(18)
    /* UCT_IFACE_FLAG_INTER_NODE, which older headers lack. */
    .inter_node_flag = UCS_BIT(54),
#endif
    .refused_get_aborts = !CIS_UCX_SINCE(19),
    .fill_component     = fill_component,
    .md_ops             = &md_ops,
    .internal_ops       = &internal_ops,
    .convert_settings   = convert_settings,
    .setting_size       = sizeof(cis_own_ucs_config_field_t),
};
