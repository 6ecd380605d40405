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

#endif
