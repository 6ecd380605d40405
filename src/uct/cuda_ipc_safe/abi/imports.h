/* SPDX-License-Identifier: BSD-3-Clause
 * All that the module takes from UCX's libraries.
 *
 * The module is not linked with UCX: that would tie it to one file name, and
 * bring a second UCX into a program that has its own. Instead imports.c defines
 * each function below as a jump through a slot, which is filled when the module
 * is attached. To use another function of UCX, add it here; every series must
 * have it, which contrib/check-abi sees to.
 */
#ifndef CIS_ABI_IMPORTS_H
#define CIS_ABI_IMPORTS_H

#include <stdbool.h>

#define CIS_ABI_FUNCTIONS(X)                                                   \
    X(ucm_bistro_patch)                                                        \
    X(ucm_set_event_handler)                                                   \
    X(ucm_unset_event_handler)                                                 \
    X(ucs_class_call_cleanup_chain)                                            \
    X(ucs_config_clone_double)                                                 \
    X(ucs_config_clone_int)                                                    \
    X(ucs_config_clone_table)                                                  \
    X(ucs_config_clone_uint)                                                   \
    X(ucs_config_clone_ulong)                                                  \
    X(ucs_config_help_enum)                                                    \
    X(ucs_config_help_generic)                                                 \
    X(ucs_config_help_table)                                                   \
    X(ucs_config_parser_fill_opts)                                             \
    X(ucs_config_parser_release_opts)                                          \
    X(ucs_config_release_nop)                                                  \
    X(ucs_config_release_string)                                               \
    X(ucs_config_release_table)                                                \
    X(ucs_config_sprintf_bool)                                                 \
    X(ucs_config_sprintf_bw)                                                   \
    X(ucs_config_sprintf_enum)                                                 \
    X(ucs_config_sprintf_memunits)                                             \
    X(ucs_config_sprintf_on_off_auto)                                          \
    X(ucs_config_sprintf_ternary_auto)                                         \
    X(ucs_config_sprintf_time)                                                 \
    X(ucs_config_sprintf_uint)                                                 \
    X(ucs_config_sprintf_ulunits)                                              \
    X(ucs_config_sscanf_bool)                                                  \
    X(ucs_config_sscanf_bw)                                                    \
    X(ucs_config_sscanf_enum)                                                  \
    X(ucs_config_sscanf_memunits)                                              \
    X(ucs_config_sscanf_on_off_auto)                                           \
    X(ucs_config_sscanf_string)                                                \
    X(ucs_config_sprintf_string)                                               \
    X(ucs_config_clone_string)                                                 \
    X(ucs_config_sscanf_table)                                                 \
    X(ucs_config_sscanf_ternary)                                               \
    X(ucs_config_sscanf_time)                                                  \
    X(ucs_config_sscanf_uint)                                                  \
    X(ucs_config_sscanf_ulunits)                                               \
    X(ucs_crc32)                                                               \
    X(ucs_get_system_id)                                                       \
    X(ucs_log_dispatch)                                                        \
    X(ucs_stats_get_root)                                                      \
    X(ucs_status_string)                                                       \
    X(ucs_string_buffer_appendf)                                               \
    X(ucs_string_buffer_cleanup)                                               \
    X(ucs_string_buffer_cstr)                                                  \
    X(ucs_string_buffer_init)                                                  \
    X(ucs_topo_find_device_by_bus_id)                                          \
    X(ucs_topo_get_device_bus_id)                                              \
    X(ucs_vfs_obj_add_dir)                                                     \
    X(ucs_vfs_obj_add_ro_file)                                                 \
    X(uct_base_iface_estimate_perf)                                            \
    X(uct_base_iface_is_reachable)                                             \
    X(uct_base_iface_progress_disable)                                         \
    X(uct_base_iface_progress_enable)                                          \
    X(uct_base_iface_query)                                                    \
    X(uct_base_iface_t_init)                                                   \
    X(uct_component_query)                                                     \
    X(uct_component_register)                                                  \
    X(uct_iface_handle_ep_err)                                                 \
    X(uct_md_query)                                                            \
    X(uct_md_query_single_md_resource)                                         \
    X(uct_single_device_resource)                                              \
    X(uct_tl_register)

/* The same, but missing from some series. */
#define CIS_ABI_NEWER_FUNCTIONS(X)                                             \
    X(uct_iface_base_query_v2)                                                 \
    X(uct_md_mem_elem_release)

#define CIS_ABI_VARIABLES(X)                                                   \
    X(ucm_global_opts)                                                         \
    X(ucs_config_global_list)                                                  \
    X(ucs_global_opts)                                                         \
    X(uct_base_iface_t_class)                                                  \
    X(uct_components_list)                                                     \
    X(uct_iface_config_table)

#define CIS_ABI_SLOT(name) void *name##_address;

typedef struct {
    CIS_ABI_FUNCTIONS(CIS_ABI_SLOT)
    CIS_ABI_NEWER_FUNCTIONS(CIS_ABI_SLOT)
    CIS_ABI_VARIABLES(CIS_ABI_SLOT)
} cis_abi_imports_t;

/* Written once, before UCX or anything else can call the module. */
extern cis_abi_imports_t cis_abi_imports;

/* UCX's own address of a function or variable. */
#define CIS_ABI_IMPORTED(name)                                                 \
    ((__typeof__(name) *)cis_abi_imports.name##_address)

/* Looks everything up in the UCX whose libuct holds the address. Returns NULL,
 * or the name of something that it lacks. */
const char *cis_abi_imports_find(const void *in_libuct,
                                 cis_abi_imports_t *imports);

#endif
