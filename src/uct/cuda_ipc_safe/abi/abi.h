/* SPDX-License-Identifier: BSD-3-Clause
 * One shape of a UCT transport for every supported UCX series.
 *
 * The adapters (component.c, md.c and per_series.c) turn each of UCX's calls
 * into one call of the UCT face, on the caller's thread, with no lock and no
 * state of their own. The members of uct_iface_ops_t are public and the same in
 * every series, so put, get and progress bypass them.
 */
#ifndef CIS_ABI_H
#define CIS_ABI_H

#include "series.h"

#include <stdbool.h>

BEGIN_C_DECLS

/* It also names the memory domain. */
#define CIS_COMPONENT_NAME "cuda_ipc_safe"
/* UCX keeps nine characters of this one. */
#define CIS_TRANSPORT_NAME "cuda_safe"

/* The flags that the running series expects of a domain that maps device
 * memory, and of a shared-memory device that also reaches other nodes. */
#define CIS_ABI_MD_FLAGS_DEVICE_IPC   (cis_abi_series->md_flags)
#define CIS_ABI_IFACE_FLAG_INTER_NODE (cis_abi_series->inter_node_flag)

/* Whether UCP ends the process when ep_get_zcopy returns an error. */
#define CIS_ABI_REFUSED_GET_ABORTS (cis_abi_series->refused_get_aborts)

/* Zeroed before cis_md_query runs. */
typedef struct {
    uint64_t flags; /* UCT_MD_FLAG_* */
    uint64_t reg_mem_types;
    uint64_t cache_mem_types;
    uint64_t access_mem_types;
    size_t rkey_packed_size;
} cis_abi_md_attr_t;

/* What UCP wants an estimate for. A type may be UCS_MEMORY_TYPE_UNKNOWN. */
typedef struct {
    bool is_put;
    ucs_memory_type_t local;
    ucs_memory_type_t remote;
} cis_abi_copy_t;

/* Times are in seconds, bandwidths in bytes per second. */
typedef struct {
    double send_pre_overhead;
    uct_ppn_bandwidth_t bandwidth;
    ucs_linear_func_t latency;
} cis_abi_perf_t;

#define CIS_ABI_LENGTH_UNKNOWN SIZE_MAX

/* A peer's addresses. Either is NULL if the caller gave none. A length is
 * often CIS_ABI_LENGTH_UNKNOWN, and always so before UCX 1.18. */
typedef struct {
    const void *device;
    size_t device_length;
    const void *iface;
    size_t iface_length;
    bool same_device_only; /* Peers on other nodes do not count. */
} cis_abi_address_t;

/* An iface's settings begin with a uct_iface_config_t, and their table with
 * this entry. */
#define CIS_ABI_IFACE_CONFIG_BASE {"", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(NULL)}

/* Prepares UCX's part of an iface, and copies ops into it, adding
 * iface_is_reachable. After success, and only then, call cis_abi_iface_cleanup
 * before freeing the iface. */
ucs_status_t cis_abi_iface_init(uct_base_iface_t *iface,
                                const uct_iface_ops_t *ops, uct_md_h md,
                                uct_worker_h worker,
                                const uct_iface_params_t *params,
                                const uct_iface_config_t *config);

void cis_abi_iface_cleanup(uct_base_iface_t *iface);

END_C_DECLS

#endif
