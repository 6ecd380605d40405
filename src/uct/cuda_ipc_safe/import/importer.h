/* SPDX-License-Identifier: BSD-3-Clause
 * The importer, as UCT's calls on keys and endpoints see it.
 *
 *   endpoint -> peer <- mapping <- rkey, copy, view
 *
 * Each arrow is a reference. A peer is a process, and a mapping is one of its
 * allocations or chunks on one device. The headers build on each other in this
 * order: peer.h, mapping.h, open.h, question.h, rkey.h, fetch.h, resolve.h,
 * view.h. "News" is defined in base/news.h.
 *
 * Any thread may call these, without the lock.
 */

#ifndef CIS_IMPORTER_H
#define CIS_IMPORTER_H

#include "rkey.h"

#include <uct/api/uct.h>

/* NULL for UCT_INVALID_RKEY. */
static inline cis_rkey_t *cis_rkey_of(uct_rkey_t rkey)
{
    return (rkey == UCT_INVALID_RKEY) ? NULL : (cis_rkey_t *)rkey;
}

/* UCS_OK or UCS_ERR_UNREACHABLE: on any other answer, and on any failure after
 * this point, UCP gives up instead of taking another route. local_device is
 * where the local buffer is expected, if that is known. */
ucs_status_t cis_importer_unpack(const void *packed,
                                 ucs_sys_device_t local_device,
                                 uct_rkey_t *rkey_p);

/* Whether that has ever accepted a key to a pool's memory. */
bool cis_importer_has_met_a_pool(void);

/* Safe at any time, also after the last domain has closed. */
void cis_importer_release(uct_rkey_t handle);

/* Orders keys; two are equal if they grant the same access. */
int cis_importer_compare(uct_rkey_t left, uct_rkey_t right);

/* Count the endpoints to a process. Once those and its rkeys are gone, its
 * mappings close. NULL if out of memory. */
cis_peer_t *cis_importer_add_ep(const cis_id_t *process);
void cis_importer_remove_ep(cis_peer_t *peer);

/* Makes the closes that are left to the application's calls. */
void cis_importer_close_due(void);

static inline void cis_importer_progress(void)
{
    if (ucs_unlikely(cis_cache->application_has_closes)) {
        cis_importer_close_due();
    }
}

/* The last domain is closing. Closes every mapping that no copy has pinned.
 * Rkeys stay safe to release. */
void cis_importer_stop(void);

#endif
