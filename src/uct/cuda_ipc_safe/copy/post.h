/* SPDX-License-Identifier: BSD-3-Clause
 * Posting a put or a get. It takes the iface's mutex.
 *
 * The caller's GPU work on both buffers must have finished: our stream is not
 * ordered against any other.
 */
#ifndef CIS_POST_H
#define CIS_POST_H

#include "queue.h"

#define CIS_MAX_IOV 16

/* As uct_ep_put_zcopy and uct_ep_get_zcopy. Nothing is copied if the remote
 * range is not within the key. */
ucs_status_t cis_ep_queue_post(cis_ep_queue_t *ep, cis_op_kind_t kind,
                               const uct_iov_t *iov, size_t iov_count,
                               uint64_t remote, cis_binding_t *rkey,
                               uct_completion_t *comp);

/* The rest is for other kinds of post, with the mutex held. */

static inline bool cis_rkey_has_peer_errors(const cis_binding_t *rkey)
{
    return (rkey != NULL) && (rkey->key_flags & CIS_KEY_PEER_ERRORS);
}

ucs_status_t cis_post_check_range(const cis_binding_t *rkey, uint64_t remote,
                                  size_t length);

/* Fails the post at an unpinned piece, which is_first unless others have been
 * added. Returns the answer for the caller. */
ucs_status_t cis_post_fail(cis_op_t *piece, ucs_status_t status);

#endif
