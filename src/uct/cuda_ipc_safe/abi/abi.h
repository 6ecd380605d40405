/* SPDX-License-Identifier: BSD-3-Clause
 * One shape of a UCT transport for every supported UCX series.
 *
 * The transport describes itself in a cis_abi_transport_t. The adapters turn
 * each of UCX's calls into one callback, on the caller's thread, with no lock
 * and no state of their own. The members of uct_iface_ops_t are public and
 * the same in every series, so put, get and progress bypass this layer.
 */
#ifndef CIS_ABI_H
#define CIS_ABI_H

#include "series.h"

#include <stdbool.h>

BEGIN_C_DECLS

/* The flags that the running series expects of a domain that maps device
 * memory, and of a shared-memory device that also reaches other nodes. */
#define CIS_ABI_MD_FLAGS_DEVICE_IPC   (cis_abi_series->md_flags)
#define CIS_ABI_IFACE_FLAG_INTER_NODE (cis_abi_series->inter_node_flag)

/* Whether UCP ends the process when ep_get_zcopy returns an error. */
#define CIS_ABI_REFUSED_GET_ABORTS (cis_abi_series->refused_get_aborts)

/* Zeroed before the callback runs. */
typedef struct {
    uint64_t flags; /* UCT_MD_FLAG_* */
    uint64_t reg_mem_types;
    uint64_t cache_mem_types;
    uint64_t access_mem_types;
    size_t rkey_packed_size;
} cis_abi_md_attr_t;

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

/* The arrays of uct_ep_put_sgl_zcopy, or of its get. */
typedef struct {
    void *const *buffers;
    const size_t *lengths;
    const uint64_t *remotes;
    const uct_rkey_t *rkeys;
    size_t count;
} cis_abi_list_t;

typedef struct {
    const char *component_name; /* Also names the memory domain. */
    const char *transport_name;
    const char *device_name;

    /* Set name, prefix, table and size. An iface's settings begin with a
     * uct_iface_config_t, and their table with CIS_ABI_IFACE_CONFIG_BASE. */
    ucs_config_global_list_entry_t md_config;
    ucs_config_global_list_entry_t iface_config;

    /* Logs an error about the first value that md_open or iface_open would
     * refuse. */
    bool (*settings_are_valid)(const void *md_config, const void *iface_config);

    /* While this is false, the component has no memory domain. */
    bool (*is_available)(void);

    /* The domain begins with a uct_md_t, which the adapter fills. */
    ucs_status_t (*md_open)(const void *config, uct_md_h *md_p);
    void (*md_close)(uct_md_h md);
    void (*md_query)(uct_md_h md, cis_abi_md_attr_t *attr);

    ucs_status_t (*mem_reg)(uct_md_h md, void *address, size_t length,
                            uct_mem_h *memh_p);
    /* Access must have ended on return, if invalidate is set: the adapter then
     * runs the caller's completion. memh is never NULL. */
    ucs_status_t (*mem_dereg)(uct_md_h md, uct_mem_h memh, bool invalidate);
    /* The address is NULL and the length SIZE_MAX from uct_md_mkey_pack.
     * peer_errors: the key may be invalidated, as in UCP's peer error mode. */
    ucs_status_t (*mkey_pack)(uct_md_h md, uct_mem_h memh, void *address,
                              size_t length, bool peer_errors, void *packed);

    /* local_device is a hint, or UCS_SYS_DEVICE_ID_UNKNOWN. */
    ucs_status_t (*rkey_unpack)(const void *packed,
                                ucs_sys_device_t local_device,
                                uct_rkey_t *rkey_p);
    ucs_status_t (*rkey_ptr)(uct_rkey_t rkey, uint64_t remote, void **local_p);
    void (*rkey_release)(uct_rkey_t rkey);
    /* Negative, zero or positive, as from strcmp. */
    int (*rkey_compare)(uct_rkey_t left, uct_rkey_t right);

    /* The iface begins with a uct_base_iface_t; see cis_abi_iface_init. */
    ucs_status_t (*iface_open)(uct_md_h md, uct_worker_h worker,
                               const uct_iface_params_t *params,
                               const uct_iface_config_t *config,
                               uct_iface_h *iface_p);
    /* The cost of a put or a get. */
    void (*estimate_perf)(uct_iface_h iface, bool is_get, cis_abi_perf_t *perf);
    /* NULL if the peer is reachable, else a constant that says why not. */
    const char *(*why_unreachable)(uct_iface_h iface,
                                   const cis_abi_address_t *address);
    bool (*is_connected)(uct_ep_h ep, const cis_abi_address_t *address);

    ucs_status_t (*post_list)(uct_ep_h ep, bool is_put,
                              const cis_abi_list_t *list,
                              uct_completion_t *comp);

    /* UCP's device API. An element is a ptrdiff_t, our address minus the
     * owner's. handle_p is NULL in a series that never releases one. */
    ucs_sys_device_t (*current_gpu)(void);
    ucs_status_t (*get_device_ep)(uct_ep_h ep, void **device_ep_p);
    ucs_status_t (*element_pack)(uct_rkey_t rkey, void *element, bool on_device,
                                 void **handle_p);
    void (*element_release)(void *handle);
} cis_abi_transport_t;

#define CIS_ABI_IFACE_CONFIG_BASE {"", "", NULL, 0, UCS_CONFIG_TYPE_TABLE(NULL)}

/* Call it from an ELF constructor. The transport joins the UCX that loads the
 * module, for good, and no function of UCX may be called before a callback. */
void cis_abi_register(const cis_abi_transport_t *transport);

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
