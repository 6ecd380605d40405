/* SPDX-License-Identifier: BSD-3-Clause
 * The figures of each peer, and the answer to `ucx-cuda-safe status`.
 *
 * The answer is one packet of lines. A peer's ID is the first word of its id,
 * with which the name of its own status socket begins:
 *
 *   NAME=VALUE ...                    every counter of stats.h
 *   self PID PID_NAMESPACE NAME       as this process sees them; NAME in hex
 *   peer ID PUT GET MAPPED REASON     bytes, and the last fallback or "-"
 *
 * A peer's figures last while it has an endpoint or mapped memory. Where memory
 * is short they are missing, and nothing fails.
 */
#ifndef CIS_STATUS_H
#define CIS_STATUS_H

#include "id.h"
#include "reason.h"

#include <ucs/datastruct/list.h>

#include <stdatomic.h>

/* The longest answer, which fits a socket's default buffer. */
#define CIS_STATUS_SIZE (128 << 10)

/* One endpoint's bytes, apart so that workers share no cache line. Only the
 * endpoint's owner writes; readers need no order, so accesses are relaxed. */
typedef struct {
    _Atomic uint64_t bytes[2]; /* By is_put. */
    struct cis_peer_figures *figures;
    ucs_list_link_t link;
} cis_tally_t;

/* These take the lock. A tally starts at zero. */
void cis_tally_attach(cis_tally_t *tally, const cis_id_t *peer);
void cis_tally_detach(cis_tally_t *tally);
void cis_status_note_fallback(const cis_id_t *peer, cis_reason_t reason);

/* With the lock held. `bytes` is negative for a close. */
void cis_status_note_mapped(const cis_id_t *peer, int64_t bytes);

/* With the lock held. The socket must not block. */
void cis_status_send(int fd);

#endif
