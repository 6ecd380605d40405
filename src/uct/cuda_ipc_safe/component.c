/* SPDX-License-Identifier: BSD-3-Clause
 * Introduces the transport to UCX when the module is loaded.
 */
#include "ep.h"
#include "iface.h"
#include "import/importer.h"
#include "md.h"

static bool settings_are_valid(const void *md_config, const void *iface_config)
{
    return cis_md_config_check(md_config) &&
           cis_iface_config_check(iface_config);
}

static const cis_abi_transport_t transport = {
    .component_name = "cuda_ipc_safe",
    /* UCX keeps nine characters of this one. */
    .transport_name = "cuda_safe",
    /* The same as stock's, or UCP would stripe one message over both. */
    .device_name = CIS_DEVICE_NAME,

    .md_config    = {.name   = "Safe CUDA IPC memory domain",
                     .prefix = CIS_SETTINGS_PREFIX,
                     .table  = cis_md_config_table,
                     .size   = sizeof(cis_md_config_t)},
    .iface_config = {.name   = "Safe CUDA IPC transport",
                     .prefix = CIS_SETTINGS_PREFIX,
                     .table  = cis_iface_config_table,
                     .size   = sizeof(cis_iface_config_t)},

    .settings_are_valid = settings_are_valid,

    .is_available    = cis_driver_load,
    .md_open         = cis_md_open,
    .md_close        = cis_md_close,
    .md_query        = cis_md_query,
    .mem_reg         = cis_md_reg,
    .mem_dereg       = cis_md_dereg,
    .mkey_pack       = cis_md_pack,
    .rkey_unpack     = cis_importer_unpack,
    .rkey_ptr        = cis_importer_pointer,
    .rkey_release    = cis_importer_release,
    .rkey_compare    = cis_importer_compare,
    .iface_open      = cis_iface_open,
    .estimate_perf   = cis_iface_estimate_perf,
    .why_unreachable = cis_iface_why_unreachable,
    .is_connected    = cis_ep_is_connected,
    .post_list       = cis_ep_post_list,
    .current_gpu     = cis_device_current_gpu,
    .get_device_ep   = cis_ep_get_device_ep,
    .element_pack    = cis_device_element_pack,
    .element_release = cis_device_element_release};

__attribute__((constructor)) static void register_transport(void)
{
    cis_abi_register(&transport);
}
