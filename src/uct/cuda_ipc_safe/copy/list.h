/* SPDX-License-Identifier: BSD-3-Clause
 * Posting a scatter-gather list. It takes the iface's mutex.
 */
#ifndef CIS_LIST_H
#define CIS_LIST_H

#include "queue.h"

/* Its arrays need last only for the call. */
typedef struct {
    void *const *buffers;
    const size_t *lengths;
    const uint64_t *remotes;
    const uct_rkey_t *rkeys;
    size_t count;
} cis_list_t;

/* As uct_ep_put_sgl_zcopy and its get. Nothing is copied unless every element
 * is within its key and its buffer, and its key is good. */
ucs_status_t cis_ep_queue_post_list(cis_ep_queue_t *ep, cis_op_kind_t kind,
                                    const cis_list_t *list,
                                    uct_completion_t *comp);

#endif
