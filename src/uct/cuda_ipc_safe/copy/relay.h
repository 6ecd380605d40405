/* SPDX-License-Identifier: BSD-3-Clause
 * Copying through the host, for a local buffer that no mapping can serve.
 *
 * UCP unpacks a key before it knows the local buffer, and cannot change route
 * afterwards. So this slow route serves a post whose mapping is refused later,
 * or is held up by a kernel that may be waiting for it. The post waits
 * (waiting.h) while its pieces go one by one. The owner copies the far end of
 * each, and the channel carries it. Where the owner cannot, we copy that end
 * alone, on the key's GPU. Call these with the iface's mutex held.
 */

#ifndef CIS_RELAY_H
#define CIS_RELAY_H

#include "queue.h"

static inline bool cis_relay_is_on(const cis_ep_queue_t *ep)
{
    return (ep->relay != CIS_RELAY_OFF) && (ep->relay != CIS_RELAY_REFUSED);
}

/* False if the operation's owner has no channel, or has refused its post. */
bool cis_relay_has_owner(const cis_op_t *op);

/* For a post that has been pinned as far as op. UCS_INPROGRESS, unless a later
 * local buffer is bad. */
ucs_status_t cis_relay_begin(const cis_op_t *op, bool has_owner);

/* Takes what has been moved off the operations, which may leave them empty.
 * UCS_OK once all are. After UCS_ERR_NO_ELEM the rest is to be pinned. */
ucs_status_t cis_relay(cis_op_t *ops);

#endif
