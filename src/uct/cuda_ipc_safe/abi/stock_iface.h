/* SPDX-License-Identifier: BSD-3-Clause
 * Makes stock cuda_ipc step aside, peer by peer. Any thread may call these.
 *
 * Where a worker has both transports, stock's device address gets a mark at its
 * end, which stock itself never reads. Stock's iface then calls a peer
 * unreachable if that peer's mark shows that cuda_safe reaches it. UCP gives an
 * unreachable domain no lane and unpacks none of its keys, so between two of
 * ours stock maps nothing, and every other peer finds stock as it always was.
 */
#ifndef CIS_ABI_STOCK_IFACE_H
#define CIS_ABI_STOCK_IFACE_H

#include "abi.h"

/* All that decides, beside the node, whether one iface of ours reaches another.
 */
typedef struct {
    uint8_t version;
    uint32_t process;
    uint64_t fabric; /* 0 for none */
} UCS_S_PACKED cis_reach_t;

/* How the two transports share UCP's device API. */
typedef struct {
    uint64_t our_flags;     /* UCT_IFACE_FLAG_* that our iface claims */
    uint64_t stock_forgoes; /* and those that stock's gives up. */
} cis_device_roles_t;

/* Lies in our iface; only stock_iface.c writes it. */
typedef struct {
    ucs_list_link_t link;
    uct_worker_h worker;
    uct_iface_h stock; /* NULL while the worker has none. */
    cis_reach_t reach;
    cis_device_roles_t roles;
} cis_stock_pair_t;

/* From now on sees each iface that stock opens. */
void cis_stock_iface_watch(uct_component_h stock);

/* UCP opens our iface before stock's, and then stock's joins the pair. */
void cis_stock_pair_begin(cis_stock_pair_t *pair, uct_worker_h worker,
                          cis_reach_t reach);
void cis_stock_pair_end(cis_stock_pair_t *pair);

/* Tells the user, once, that a peer has another wire version. */
void cis_stock_note_other_release(void);

/* For a peer that the stock iface of a pair could reach. */
bool cis_stock_iface_steps_aside(uct_iface_h stock,
                                 const cis_abi_address_t *address);

#endif
