/* SPDX-License-Identifier: BSD-3-Clause
 * Calling completions, and waking a sleeping caller.
 */
#ifndef CIS_PROGRESS_H
#define CIS_PROGRESS_H

#include "queue.h"

/* These follow the UCT calls of the same names, and take the iface's mutex. */
ucs_status_t cis_iface_queue_event_fd(cis_iface_queue_t *iface, int *fd_p);
ucs_status_t cis_iface_queue_arm(cis_iface_queue_t *iface);

/* Sets *failures if there are endpoints to be reported. */
unsigned cis_iface_queue_progress(cis_iface_queue_t *iface, bool *failures);

/* Each such endpoint once, and then NULL. Its failure says why, unless the
 * cause is a post that is repeated without end: then repeated->comp is not
 * NULL, and the endpoint stays usable. */
cis_ep_queue_t *cis_iface_queue_next_failed(cis_iface_queue_t *iface,
                                            cis_op_t *repeated);

#endif
