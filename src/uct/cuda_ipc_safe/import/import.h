/* SPDX-License-Identifier: BSD-3-Clause
 * One region of a peer, as long as we have it mapped or are about to.
 *
 * Its mappings, and an answer that names it, each hold a reference. With the
 * last one, its grants go back to the owner, which takes that to mean that we
 * have closed it. mapping.c writes its two flags and its list, and import.c the
 * rest. Call everything with the lock held.
 */

#ifndef CIS_IMPORT_H
#define CIS_IMPORT_H

#include "peer.h"

typedef struct {
    /* Constant. */
    cis_region_t region;
    cis_peer_t *peer;
    const cis_words_t *words; /* NULL if they were out of reach. */
    bool is_watched;          /* Its owner will revoke it; else it expires. */

    bool is_revoked; /* It takes no new mapping, and is no longer found. */
    bool was_mapped;
    unsigned refs;
    unsigned grants;
    ucs_list_link_t mappings; /* Those of mapping.c that are not yet closed. */
    cis_range_t range;
} cis_import_t;

static inline cis_import_t *cis_import_at(cis_range_t *range)
{
    return ucs_container_of(range, cis_import_t, range);
}

/* NULL if there is none, or it is revoked. */
cis_import_t *cis_import_find(const cis_peer_t *peer, uint64_t region,
                              uint64_t base);

/* Finds or makes one, and returns a reference. With is_granted the owner has
 * just granted it; otherwise this subscribes if need be. NULL if out of memory.
 */
cis_import_t *cis_import_get(cis_peer_t *peer, const cis_region_t *region,
                             bool is_granted);
cis_import_t *cis_import_hold(cis_import_t *import);
void cis_import_put(cis_import_t *import);

/* Whether it may get a new mapping, or a new user for one. */
bool cis_import_is_valid(const cis_import_t *import);

/* Tells the owner now that it need not wait for us. */
void cis_import_give_back(cis_import_t *import, bool took_close);

#endif
