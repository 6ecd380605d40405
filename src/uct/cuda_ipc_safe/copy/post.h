/* SPDX-License-Identifier: BSD-3-Clause
 * Posting a put, a get or a list. These take the iface's mutex.
 *
 * A post is checked here, pinned (start.h), put in a batch and handed to the
 * driver (submit.h, or later timer.h), judged when its event has passed
 * (finish.h), and completed (progress.h). One that lacks a mapping goes through
 * waiting.h first. Most posts of a window skip start.h, and join the open batch
 * directly. A post that is refused twice in a row gets its error from progress
 * (see abi/failover.h). queue.h has the structs.
 *
 * The caller's GPU work on both buffers must have finished: our stream is not
 * ordered against any other. Nothing is copied unless every piece is within its
 * key and its buffer, and its key is good. Only a relay finds a bad key or a
 * hole on its way.
 */

#ifndef CIS_POST_H
#define CIS_POST_H

#include "queue.h"

#define CIS_MAX_IOV 16

/* The arrays of uct_ep_put_sgl_zcopy, or of its get. They need last only for
 * the call. */
typedef struct {
    void *const *buffers;
    const size_t *lengths;
    const uint64_t *remotes;
    const uct_rkey_t *rkeys;
    size_t count;
} cis_list_t;

/* As uct_ep_put_zcopy and uct_ep_get_zcopy. */
ucs_status_t cis_ep_queue_post(cis_ep_queue_t *ep, cis_op_kind_t kind,
                               const uct_iov_t *iov, size_t iov_count,
                               uint64_t remote, uct_rkey_t rkey,
                               uct_completion_t *comp);

/* As uct_ep_put_sgl_zcopy and its get. */
ucs_status_t cis_ep_queue_post_list(cis_ep_queue_t *ep, cis_op_kind_t kind,
                                    const cis_list_t *list,
                                    uct_completion_t *comp);

#endif
