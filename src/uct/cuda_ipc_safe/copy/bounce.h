/* SPDX-License-Identifier: BSD-3-Clause
 * Copies through the host, for a local buffer whose GPU cannot reach the peer.
 *
 * UCP unpacks a key before it knows the local buffer, and cannot change route
 * afterwards. Such a copy runs on the key's GPU, which may have no access to
 * the buffer, or a link to it that loses bytes. Any thread may call these,
 * without the lock.
 */
#ifndef CIS_BOUNCE_H
#define CIS_BOUNCE_H

#include "stream.h"

/* In the stream's context. Starts a pinned operation's copy, which has ended on
 * return if it had to go through the host. If the peer's memory goes first,
 * this stops, and sets the operation's status. */
CUresult cis_bounce_start(cis_op_t *op, const cis_stream_t *stream);

#endif
