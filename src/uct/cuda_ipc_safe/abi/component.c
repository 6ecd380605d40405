/* SPDX-License-Identifier: BSD-3-Clause
 * Registers the transport, and adapts the calls made on its component. */
#include "adapter.h"

#include <ucs/debug/log_def.h>

#include <stdio.h>
#include <string.h>

const cis_abi_transport_t *cis_abi_transport;

ucs_status_t cis_abi_unsupported(void)
{
    return UCS_ERR_UNSUPPORTED;
}

static ucs_status_t query_md_resources(uct_component_h component,
                                       uct_md_resource_desc_t **resources_p,
                                       unsigned *count_p)
{
    if (!cis_abi_transport->is_available()) {
        *resources_p = NULL;
        *count_p     = 0;
        return UCS_OK;
    }

    return uct_md_query_single_md_resource(component, resources_p, count_p);
}

static ucs_status_t query_devices(uct_md_h md,
                                  uct_tl_device_resource_t **devices_p,
                                  unsigned *count_p)
{
    return uct_single_device_resource(
        md, cis_abi_transport->device_name, UCT_DEVICE_TYPE_SHM,
        UCS_SYS_DEVICE_ID_UNKNOWN, devices_p, count_p);
}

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

static ucs_status_t rkey_ptr(uct_component_h component, uct_rkey_t rkey,
                             void *handle, uint64_t remote, void **local_p)
{
    return cis_abi_transport->rkey_ptr(rkey, remote, local_p);
}

static ucs_status_t rkey_release(uct_component_h component, uct_rkey_t rkey,
                                 void *handle)
{
    cis_abi_transport->rkey_release(rkey);
    return UCS_OK;
}

static ucs_status_t rkey_compare(uct_component_h component, uct_rkey_t left,
                                 uct_rkey_t right,
                                 const uct_rkey_compare_params_t *params,
                                 int *order_p)
{
    /* No parameter is defined yet, so any would be one that we ignore. */
    if (params->field_mask != 0 || order_p == NULL) {
        return UCS_ERR_INVALID_PARAM;
    }

    *order_p = cis_abi_transport->rkey_compare(left, right);
    return UCS_OK;
}

static void md_vfs_init(uct_md_h md)
{
}

static bool is_registered(const char *name)
{
    uct_component_h component;

    ucs_list_for_each (component, &uct_components_list, list) {
        if (strncmp(component->name, name, sizeof(component->name)) == 0) {
            return true;
        }
    }

    return false;
}

bool cis_abi_register(const cis_abi_transport_t *transport)
{
    static struct uct_component component = {
        .query_md_resources = query_md_resources,
        .md_open            = cis_abi_md_open,
        .cm_open            = cis_abi_unsupported,
        .rkey_unpack        = rkey_unpack,
        .rkey_ptr           = rkey_ptr,
        .rkey_release       = rkey_release,
        .rkey_compare       = rkey_compare,
        .cm_config          = UCS_CONFIG_EMPTY_GLOBAL_LIST_ENTRY,
        .md_vfs_init        = md_vfs_init,
    };
    static uct_tl_t tl = {.query_devices = query_devices};

    /* The version comes first: walking UCX's list relies on the layout. */
    if (!cis_abi_check_version(transport->component_name)) {
        return false;
    }

    if (is_registered(transport->component_name)) {
        ucs_debug("%s is already loaded", transport->component_name);
        return false;
    }

    cis_abi_transport = transport;

    snprintf(component.name, sizeof(component.name), "%s",
             transport->component_name);
    component.md_config = transport->md_config;
    ucs_list_head_init(&component.tl_list);

    snprintf(tl.name, sizeof(tl.name), "%s", transport->transport_name);
    tl.iface_open = transport->iface_open;
    tl.config     = transport->iface_config;

    uct_component_register(&component);
    uct_tl_register(&component, &tl);
    return true;
}
