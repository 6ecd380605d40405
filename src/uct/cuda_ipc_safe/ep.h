/* SPDX-License-Identifier: BSD-3-Clause
 * The endpoint: a share in its iface's queue to one process. Keys hold the
 * mappings; endpoints only keep idle ones cached.
 */
#ifndef CIS_EP_H
#define CIS_EP_H

#include "abi/abi.h"
#include "copy/post.h"
#include "device_api.h"

typedef struct {
    uct_ep_t super;
    cis_ep_queue_t queue;
    cis_device_ep_t device;
} cis_ep_t;

ucs_status_t cis_ep_create(const uct_ep_params_t *params,
                           cis_iface_queue_t *parent, uct_ep_h *ep_p);

/* The members of uct_iface_ops_t. */
void cis_ep_destroy(uct_ep_h tl_ep);
ucs_status_t cis_ep_put_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                              size_t iov_count, uint64_t remote,
                              uct_rkey_t rkey, uct_completion_t *comp);
ucs_status_t cis_ep_get_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                              size_t iov_count, uint64_t remote,
                              uct_rkey_t rkey, uct_completion_t *comp);
ucs_status_t cis_ep_flush(uct_ep_h tl_ep, unsigned flags,
                          uct_completion_t *comp);
ucs_status_t cis_ep_fence(uct_ep_h tl_ep, unsigned flags);
ucs_status_t cis_ep_check(uct_ep_h tl_ep, unsigned flags,
                          uct_completion_t *comp);
ucs_status_t cis_ep_pending_add(uct_ep_h tl_ep, uct_pending_req_t *request,
                                unsigned flags);
void cis_ep_pending_purge(uct_ep_h tl_ep, uct_pending_purge_callback_t callback,
                          void *arg);

/* The adapters of abi/ call these. */
ucs_status_t cis_ep_post_list(uct_ep_h tl_ep, bool is_put,
                              const cis_list_t *list, uct_completion_t *comp);
ucs_status_t cis_ep_get_device_ep(uct_ep_h tl_ep, void **device_ep_p);
bool cis_ep_is_connected(uct_ep_h tl_ep, const cis_abi_address_t *address);

#endif
