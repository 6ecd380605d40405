/* SPDX-License-Identifier: BSD-3-Clause
 * Registers the transport, and adapts the calls made on its component. */
#include "component.h"
#include "../iface.h"
#include "adapter.h"
#include "device_api.h"
#include "import/view.h"
#include "md.h"
#include "run.h"
#include "setting.h"
#include "stock.h"

#include <ucs/debug/log_def.h>

static struct uct_component ours;
static uct_tl_t tl;

static void adopt_stock_settings(void)
{
    cis_stock_adopt_settings(ours.md_config.table);
    cis_stock_adopt_settings(tl.config.table);
}

static bool is_excluded(void)
{
    char *modules = cis_setting_read("MODULES");
    bool excluded = modules != NULL && modules[0] == '^' &&
                    cis_setting_lists(modules + 1, CIS_MODULE_NAME);

    free(modules);
    return excluded;
}

/* UCP gives up on a worker if one of its ifaces does not open, so all settings
 * must be known to be right before stock steps aside. UCX logs what is not. */
static bool settings_are_valid(void)
{
    static atomic_bool refused;
    void *md_config    = refused ? NULL : cis_setting_read_all(&ours.md_config);
    void *iface_config = refused ? NULL : cis_setting_read_all(&tl.config);
    bool valid         = md_config != NULL && iface_config != NULL &&
                         cis_md_config_check(md_config) &&
                         cis_iface_config_check(iface_config);

    cis_setting_free_all(&ours.md_config, md_config);
    cis_setting_free_all(&tl.config, iface_config);
    refused = !valid;
    return valid;
}

static ucs_status_t query_md_resources(uct_component_h component,
                                       uct_md_resource_desc_t **resources_p,
                                       unsigned *count_p)
{
    cis_stock_step_aside_for(NULL);
    adopt_stock_settings();

    /* Such a UCX never calls cuInit, after which a program could neither choose
     * its GPUs nor fork. */
    if (getenv(CIS_RUN_VARIABLE) != NULL &&
        cis_abi_find_component("cuda_cpy") == NULL) {
        cis_stock_carry_on("this UCX has loaded no CUDA support");
    } else if (!cis_driver_load()) {
        cis_stock_carry_on("there is no GPU with a driver for CUDA 12.0 or "
                           "later; UCX_LOG_LEVEL=debug says more");
    } else if (getenv(CIS_RUN_VARIABLE) != NULL && !settings_are_valid()) {
        cis_stock_carry_on("one of its settings is wrong");
    } else {
        return uct_md_query_single_md_resource(component, resources_p, count_p);
    }

    *resources_p = NULL;
    *count_p     = 0;
    return UCS_OK;
}

static ucs_status_t query_devices(uct_md_h md,
                                  uct_tl_device_resource_t **devices_p,
                                  unsigned *count_p)
{
    return uct_single_device_resource(md, CIS_DEVICE_NAME, UCT_DEVICE_TYPE_SHM,
                                      cis_abi_series->lanes_name_gpu
                                          ? cis_device_current_gpu()
                                          : UCS_SYS_DEVICE_ID_UNKNOWN,
                                      devices_p, count_p);
}

static ucs_status_t rkey_ptr(uct_component_h component, uct_rkey_t rkey,
                             void *handle, uint64_t remote, void **local_p)
{
    return cis_view_pointer(cis_rkey_of(rkey), remote, local_p);
}

static ucs_status_t rkey_release(uct_component_h component, uct_rkey_t rkey,
                                 void *handle)
{
    cis_importer_release(rkey);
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

    *order_p = cis_importer_compare(left, right);
    return UCS_OK;
}

static void md_vfs_init(uct_md_h md)
{
}

bool cis_abi_add_component(void)
{
    if (cis_abi_find_component(CIS_COMPONENT_NAME) != NULL) {
        ucs_debug("%s is already loaded", CIS_COMPONENT_NAME);
        return false;
    }

    if (is_excluded()) {
        cis_run_stay_out("UCX_MODULES excludes " CIS_MODULE_NAME);
        return false;
    }

    ours = (struct uct_component){
        .query_md_resources = query_md_resources,
        .md_open            = cis_abi_md_open,
        .rkey_ptr           = rkey_ptr,
        .rkey_release       = rkey_release,
        .rkey_compare       = rkey_compare,
        .md_config          = {.name   = "Safe CUDA IPC memory domain",
                               .prefix = CIS_SETTINGS_PREFIX,
                               .table  = cis_md_config_table,
                               .size   = sizeof(cis_md_config_t)},
        .cm_config          = UCS_CONFIG_EMPTY_GLOBAL_LIST_ENTRY,
        .md_vfs_init        = md_vfs_init,
    };
    tl = (uct_tl_t){
        .query_devices = query_devices,
        .iface_open    = cis_iface_open,
        .config        = {.name   = "Safe CUDA IPC transport",
                          .prefix = CIS_SETTINGS_PREFIX,
                          .table  = cis_iface_config_table,
                          .size   = sizeof(cis_iface_config_t)},
    };
    cis_abi_series->fill_component(&ours);
    snprintf(ours.name, sizeof(ours.name), "%s", CIS_COMPONENT_NAME);
    snprintf(tl.name, sizeof(tl.name), "%s", CIS_TRANSPORT_NAME);
    ucs_list_head_init(&ours.tl_list);

    ours.md_config.table =
        cis_abi_series->convert_settings(ours.md_config.table);
    tl.config.table = cis_abi_series->convert_settings(tl.config.table);
    if (ours.md_config.table == NULL || tl.config.table == NULL) {
        cis_run_stay_out("out of memory");
        return false;
    }

    adopt_stock_settings();
    uct_component_register(&ours);
    uct_tl_register(&ours, &tl);
    return true;
}
