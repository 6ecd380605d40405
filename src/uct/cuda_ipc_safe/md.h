/* SPDX-License-Identifier: BSD-3-Clause
 * The memory domain: its registrations, and the ifaces that were opened on it.
 *
 * The adapters of abi/ call these functions, on any thread. Nothing of a domain
 * may be in use while it closes.
 */
#ifndef CIS_MD_H
#define CIS_MD_H

#include "abi/abi.h"
#include "copy/queue.h"
#include "runtime.h"

typedef struct {
    uct_md_t super;
    cis_domain_t domain;
    uint64_t fabric;        /* 0 if other nodes are out of reach. */
    bool takes_managed;     /* See memory_types.h. */
    ucs_list_link_t ifaces; /* Under the lock. */
} cis_md_t;

/* An iface, as its domain sees it. */
typedef struct {
    cis_iface_queue_t *queue;
    ucs_list_link_t link;
} cis_md_user_t;

/* Drains the iface, and lets its domain close without it. */
void cis_md_leave(cis_md_user_t *user);

/* The adapter fills the uct_md_t. */
ucs_status_t cis_md_open(const void *config, uct_md_h *md_p);
void cis_md_close(uct_md_h tl_md);
void cis_md_query(uct_md_h tl_md, cis_abi_md_attr_t *attr);

/* may_decline: the caller goes on without this domain if the call fails. */
ucs_status_t cis_md_reg(uct_md_h tl_md, void *address, size_t length,
                        bool may_decline, uct_mem_h *memh_p);

/* With invalidate, access has ended on return. memh is never NULL. */
ucs_status_t cis_md_dereg(uct_md_h tl_md, uct_mem_h memh, bool invalidate);

/* The address is NULL and the length SIZE_MAX from uct_md_mkey_pack.
 * peer_errors: the key may be invalidated, as in UCP's peer error mode. */
ucs_status_t cis_md_pack(uct_md_h tl_md, uct_mem_h memh, void *address,
                         size_t length, bool peer_errors, void *packed);

#endif
