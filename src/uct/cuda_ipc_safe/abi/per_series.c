/* SPDX-License-Identifier: BSD-3-Clause
 * The adapters for the series CIS_UCX_MINOR. */
#include "../iface.h"
#include "adapter.h"
#include "ep.h"
#include "md.h"
#include "memory_types.h"
#include "series.h"
#include "stock_iface.h"

#include <ucs/sys/preprocessor.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if UCT_VERNO_MINOR >= 22
_Static_assert(offsetof(uct_iface_attr_t, ctl_device) ==
                   offsetof(uct_iface_attr_t, dev_num_paths) + sizeof(unsigned),
               "see fill_iface_attr");
#endif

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
    return cis_importer_unpack(packed, local_device, rkey_p);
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

    cis_md_query(md, &ours);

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

#if CIS_UCX_HAS_ELEMENT_RELEASE
/* A UCX that cannot release an element has passed no handle_p. */
static ucs_status_t element_pack(uct_md_h md, uct_mem_h memh, uct_rkey_t rkey,
                                 void *element, void **handle_p)
{
    const bool releases =
        cis_abi_imports.uct_md_mem_elem_release_address != NULL;

    return cis_device_element_pack(rkey, element, false,
                                   releases ? handle_p : NULL);
}

static void element_release(uct_md_h md, void *handle)
{
    cis_device_element_release(handle);
}
#elif CIS_UCX_SINCE(21)
static ucs_status_t element_pack(uct_md_h md, uct_mem_h memh, uct_rkey_t rkey,
                                 void *element)
{
    return cis_device_element_pack(rkey, element, false, NULL);
}
#elif CIS_UCX_SINCE(20)
static ucs_status_t element_pack(uct_iface_h iface, uct_mem_h memh,
                                 uct_rkey_t rkey, void *element)
{
    return cis_device_element_pack(rkey, element, true, NULL);
}
#endif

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
    .mem_elem_pack = element_pack,
#endif
#if CIS_UCX_HAS_ELEMENT_RELEASE
    .mem_elem_release = element_release,
#endif
};

/* Interfaces */

#define REACHABLE_PARAM(params, bit, member, fallback)                         \
    CIS_ABI_PARAM(params, UCT_IFACE_IS_REACHABLE_FIELD_##bit, member, fallback)

static ucs_status_t estimate_perf(uct_iface_h iface, uct_perf_attr_t *attr)
{
    uct_ep_operation_t op = CIS_ABI_PARAM(attr, UCT_PERF_ATTR_FIELD_OPERATION,
                                          operation, UCT_EP_OP_PUT_ZCOPY);
    const cis_abi_copy_t copy = {
        .is_put = op == UCT_EP_OP_PUT_ZCOPY,
        .local  = CIS_ABI_PARAM(attr, UCT_PERF_ATTR_FIELD_LOCAL_MEMORY_TYPE,
                                local_memory_type, UCS_MEMORY_TYPE_UNKNOWN),
        .remote = CIS_ABI_PARAM(attr, UCT_PERF_ATTR_FIELD_REMOTE_MEMORY_TYPE,
                                remote_memory_type, UCS_MEMORY_TYPE_UNKNOWN)};
    cis_abi_perf_t perf;
    ucs_status_t status;

    /* UCX's own answer also covers the fields that we have no view on. */
    status = uct_base_iface_estimate_perf(iface, attr);
    if (status != UCS_OK ||
        (op != UCT_EP_OP_PUT_ZCOPY && op != UCT_EP_OP_GET_ZCOPY)) {
        return status;
    }

    /* The copy is asynchronous, and the other side takes no part in it. */
    cis_iface_estimate_perf(iface, !copy.is_put, &perf);
    if (!cis_memory_types_estimate(&copy, &perf)) {
        return UCS_ERR_UNSUPPORTED;
    }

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

static cis_abi_address_t
address_in(const uct_iface_is_reachable_params_t *params)
{
    return (cis_abi_address_t){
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
}

static int is_reachable(uct_iface_h iface,
                        const uct_iface_is_reachable_params_t *params)
{
    char *info = REACHABLE_PARAM(params, INFO_STRING, info_string, NULL);
    size_t info_size =
        REACHABLE_PARAM(params, INFO_STRING_LENGTH, info_string_length, 0);
    const cis_abi_address_t address = address_in(params);
    const char *why = cis_iface_why_unreachable(iface, &address);

    if (info != NULL) {
        snprintf(info, info_size, "%s", (why == NULL) ? "" : why);
    }

    return why == NULL;
}

static const uct_iface_internal_ops_t *stock_ops;

static int stock_is_reachable(uct_iface_h stock,
                              const uct_iface_is_reachable_params_t *params)
{
    const cis_abi_address_t address = address_in(params);

    return stock_ops->iface_is_reachable_v2(stock, params) &&
           !cis_stock_iface_steps_aside(stock, &address);
}

static void filter_reachable(uct_iface_h stock)
{
    static uct_iface_internal_ops_t filtered;
    uct_base_iface_t *base = ucs_derived_of(stock, uct_base_iface_t);

    if (stock_ops == NULL) {
        stock_ops                      = base->internal_ops;
        filtered                       = *stock_ops;
        filtered.iface_is_reachable_v2 = stock_is_reachable;
    }
    base->internal_ops = &filtered;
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

    return cis_ep_is_connected(ep, &address);
}

static void vfs_refresh(uct_iface_h iface)
{
}

static void fill_iface_attr(uct_iface_attr_t *attr)
{
#if CIS_UCX_SINCE(22)
    /* Its ctl_device, which older headers lack: any GPU may drive us. */
    ucs_sys_device_t *ctl_device = UCS_PTR_BYTE_OFFSET(
        attr, offsetof(uct_iface_attr_t, dev_num_paths) + sizeof(unsigned));

    *ctl_device = UCS_SYS_DEVICE_ID_UNKNOWN;
#endif
}

#if CIS_UCX_HAS_IFACE_QUERY_V2
static ucs_status_t iface_query_v2(uct_iface_h iface, void *untyped)
{
    ucs_status_t status       = uct_iface_base_query_v2(iface, untyped);
    uct_iface_attr_v2_t *attr = untyped;

#if CIS_UCX_MINOR == 20
    if (attr->field_mask & UCT_IFACE_ATTR_FIELD_DEVICE_MEM_ELEMENT_SIZE) {
        attr->device_mem_element_size = sizeof(ptrdiff_t);
    }
#else
    if (attr->field_mask & UCT_IFACE_ATTR_FIELD_CAP_FLAGS) {
        /* UCT_IFACE_FLAG_V2_PUT_SGL_ZCOPY, and the next bit for get. */
        attr->opaque[0] = UCS_BIT(0) | (CIS_UCX_SINCE(23) ? UCS_BIT(1) : 0);
    }

    /* UCP would split a longer list, and start a part before we saw the rest.
     */
    if (attr->field_mask & UCT_IFACE_ATTR_FIELD_MAX_PUT_SGL_ZCOPY_COUNT) {
        attr->max_put_sgl_zcopy_count = UINT32_MAX >> 2;
    }
#endif
#if CIS_UCX_SINCE(23)
    if (attr->field_mask & UCT_IFACE_ATTR_FIELD_MAX_GET_SGL_ZCOPY_COUNT) {
        attr->max_get_sgl_zcopy_count = UINT32_MAX >> 2;
    }
#endif

    return status;
}
#endif

#if CIS_UCX_SINCE(20)
static ucs_status_t get_device_ep(uct_ep_h ep, void *device_ep_p)
{
    return cis_ep_get_device_ep(ep, (void **)device_ep_p);
}
#endif

#define DEFINE_LIST_POST(name, is_put)                                         \
    static ucs_status_t name(uct_ep_h ep, void *const *buffers,                \
                             const size_t *lengths, const uct_mem_h *memhs,    \
                             const uint64_t *remotes, const uct_rkey_t *rkeys, \
                             const size_t *counts, const size_t *strides,      \
                             size_t count, uct_completion_t *comp)             \
    {                                                                          \
        const cis_list_t list = {buffers, lengths, remotes, rkeys, count};     \
                                                                               \
        return (counts != NULL || strides != NULL)                             \
                   ? UCS_ERR_UNSUPPORTED                                       \
                   : cis_ep_post_list(ep, is_put, &list, comp);                \
    }

#if CIS_UCX_SINCE(22)
DEFINE_LIST_POST(put_list, true)
#endif
#if CIS_UCX_SINCE(23)
DEFINE_LIST_POST(get_list, false)
#endif

static uct_iface_internal_ops_t internal_ops = {
    .iface_estimate_perf   = estimate_perf,
    .iface_vfs_refresh     = vfs_refresh,
    .iface_is_reachable_v2 = is_reachable,
    .ep_is_connected       = is_connected,
    .ep_query              = unsupported,
    .ep_invalidate         = unsupported,
    .ep_connect_to_ep_v2   = unsupported,
#if CIS_UCX_HAS_IFACE_QUERY_V2
    .iface_query_v2 = iface_query_v2,
#endif
#if CIS_UCX_MINOR == 20
    .iface_mem_element_pack = element_pack,
#endif
#if CIS_UCX_SINCE(20)
    .ep_get_device_ep = get_device_ep,
#endif
#if CIS_UCX_SINCE(22)
    .ep_put_sgl_zcopy = put_list,
#endif
#if CIS_UCX_SINCE(23)
    .ep_get_sgl_zcopy     = get_list,
    .ep_outstanding_purge = unsupported,
#endif
};

/* Hooks */

static bool may_patch(void)
{
    const cis_own_ucm_global_config_t *options =
        cis_abi_imports.ucm_global_opts_address;

    return options->enable_events &&
           (options->cuda_hook_modes & UCS_BIT(UCM_MMAP_HOOK_BISTRO));
}

static ucs_status_t patch(void *function, void *hook, const char *name,
                          void **original_p)
{
#if CIS_UCX_SINCE(21)
    /* UCM spins for so long, in case a thread is in the function's first bytes.
     * Its 50 ms for each of ours would double the start of a program. These
     * functions are rarely called, so they get the 5 ms of earlier series. */
    cis_own_ucm_global_config_t *options =
        cis_abi_imports.ucm_global_opts_address;
    const double grace = options->bistro_grace_duration, brief = 5e-3;
    ucs_status_t status;

    if (grace > brief) {
        options->bistro_grace_duration = brief;
        status = ucm_bistro_patch(function, hook, name, original_p, NULL);
        options->bistro_grace_duration = grace;
        return status;
    }
#endif

    return ucm_bistro_patch(function, hook, name, original_p, NULL);
}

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
#if CIS_UCX_SINCE(20)
    .device_ep_flag = UCS_BIT(55), /* UCT_IFACE_FLAG_DEVICE_EP, likewise. */
#endif
#if CIS_UCX_SINCE(22)
    .device_lkey_flag = UCS_BIT(56), /* UCT_IFACE_FLAG_DEVICE_LKEY */
#endif
    .failover_ends_with_ep = CIS_UCX_SINCE(22),
    .lanes_name_gpu        = CIS_UCX_SINCE(20) && !CIS_UCX_SINCE(22),
    .fill_iface_attr       = fill_iface_attr,
    .refused_get_aborts    = !CIS_UCX_SINCE(19),
    .estimates_name_memory = CIS_UCX_SINCE(20),
    .fill_component        = fill_component,
    .md_ops                = &md_ops,
    .md_ops_size           = sizeof(md_ops),
    .internal_ops          = &internal_ops,
    .filter_reachable      = filter_reachable,
    .may_patch             = may_patch,
    .patch                 = patch,
    .convert_settings      = convert_settings,
    .setting_size          = sizeof(cis_own_ucs_config_field_t),
};
