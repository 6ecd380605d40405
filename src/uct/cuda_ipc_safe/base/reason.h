/* SPDX-License-Identifier: BSD-3-Clause
 * Why a key cannot be used, and what the user can do about it.
 */
#ifndef CIS_REASON_H
#define CIS_REASON_H

#include <errno.h>

/* The values travel in keys and on the channel: only append. */
typedef enum {
    CIS_USABLE,
    CIS_REASON_NO_CONTEXT,
    CIS_REASON_NO_PEER_ACCESS,
    CIS_REASON_TOO_MANY_PEERS,
    CIS_REASON_OUT_OF_MEMORY,
    CIS_REASON_OPEN_REFUSED,
    CIS_REASON_STALE_KEY,
    CIS_REASON_DAMAGED_KEY,
    CIS_REASON_NEWER_KEY,
    CIS_REASON_PEER_UNREACHABLE,
    CIS_REASON_OWN_PROCESS,
    CIS_REASON_NOT_DEVICE_MEMORY,
    CIS_REASON_MANAGED_MEMORY,
    CIS_REASON_POOL_NOT_EXPORTABLE,
    CIS_REASON_VMM_NOT_EXPORTABLE,
    CIS_REASON_VMM_HOLE,
    CIS_REASON_EXPORT_FAILED,
    CIS_REASON_NO_FABRIC,
    CIS_REASON_GPU_BUSY,
    CIS_REASON_EQUAL_PIDS,
    CIS_REASON_BAD_LINK,
    CIS_REASON_LAST
} cis_reason_t;

/* No refusal, and never counted or sent: the caller must try again after the
 * next news (see news.h). */
#define CIS_NOT_YET CIS_REASON_LAST

/* A reason as a peer gave it. One that a later release added is still a
 * refusal. */
static inline cis_reason_t cis_reason_from_wire(unsigned value)
{
    return (value < CIS_REASON_LAST) ? (cis_reason_t)value
                                     : CIS_REASON_EXPORT_FAILED;
}

/* Right after a failed call: lacking descriptors has a fix of its own. */
static inline cis_reason_t cis_reason_or_shortage(cis_reason_t reason)
{
    return ((errno == EMFILE) || (errno == ENFILE)) ? CIS_REASON_OUT_OF_MEMORY
                                                    : reason;
}

const char *cis_reason_name(cis_reason_t reason);

/* Tells the user, at the level that the reason deserves. */
void cis_reason_explain(cis_reason_t reason);

#endif
