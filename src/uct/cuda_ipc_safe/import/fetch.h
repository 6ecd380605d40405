/* SPDX-License-Identifier: BSD-3-Clause
 * Getting an rkey the mappings that are not in the cache.
 *
 * The link is proved if need be (proof.h), and the owner is asked, even if the
 * key holds the handle: only the owner can notice a free that its hooks have
 * missed. If it is silent or has no channel, the key's handle serves, which may
 * be that of a table of chunks. An open that fails for a cause that may pass is
 * tried once more. Call these with the lock held.
 */

#ifndef CIS_FETCH_H
#define CIS_FETCH_H

#include "open.h"
#include "rkey.h"

/* Fills the rkey's gaps from start on: for a copy the first, for an unpack
 * until it has as many regions as its key, and for a pointer all. cached is how
 * many the cache gave. CIS_NOT_YET if the attempt's patience ends first, but an
 * unpack then still fails if its route is known to be closed. */
cis_reason_t cis_fetch_unlocking(const cis_search_t *search, cis_rkey_t *rkey,
                                 uint64_t start, uint64_t cached);

/* Once the last domain is closing: waits for the threads that are fetching. */
void cis_fetch_await_callers_unlocking(void);

#endif
