/* SPDX-License-Identifier: BSD-3-Clause
 * The adapters whose layouts differ between UCX's series. per_series.c is
 * compiled once for each, and no other file of the module may use such a
 * layout. */
#ifndef CIS_ABI_SERIES_H
#define CIS_ABI_SERIES_H

#include "layout.h"

#include <stdbool.h>

#define CIS_ABI_EACH_SERIES(X) X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23)

typedef struct {
    uint64_t md_flags;
    uint64_t inter_node_flag;
    uint64_t device_ep_flag;
    uint64_t device_lkey_flag;
    void (*fill_iface_attr)(uct_iface_attr_t *attr);
    /* UCP takes a device lane only if its device is the GPU, as stock's is. */
    bool lanes_name_gpu;
    bool refused_get_aborts;
    /* UCP 1.21 repeats a request even then, until its stack overflows. */
    bool failover_ends_with_ep;
    /* UCP says which types of memory a put or get is estimated for. */
    bool estimates_name_memory;
    void (*fill_component)(struct uct_component *component);
    uct_md_ops_t *md_ops;
    size_t md_ops_size;
    void *internal_ops;

    /* Makes an iface of stock's ask cis_stock_iface_steps_aside. One thread at
     * a time. */
    void (*filter_reachable)(uct_iface_h stock);

    /* Whether the user lets UCM patch the driver's code, and doing that. One
     * thread at a time. */
    bool (*may_patch)(void);
    ucs_status_t (*patch)(void *function, void *hook, const char *name,
                          void **original_p);

    /* A table of settings as this series lays it out, or NULL. It lives for
     * good. An entry begins alike in all, up to its parser's release. */
    ucs_config_field_t *(*convert_settings)(const ucs_config_field_t *table);
    size_t setting_size;
} cis_abi_series_t;

#define CIS_ABI_DECLARE_SERIES(minor)                                          \
    extern const cis_abi_series_t cis_abi_series_##minor;

CIS_ABI_EACH_SERIES(CIS_ABI_DECLARE_SERIES)

/* That of the UCX that the module is attached to. */
extern const cis_abi_series_t *cis_abi_series;

static inline ucs_config_field_t *
cis_abi_next_setting(ucs_config_field_t *entry)
{
    return UCS_PTR_BYTE_OFFSET(entry, cis_abi_series->setting_size);
}

#endif
