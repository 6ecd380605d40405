/* SPDX-License-Identifier: BSD-3-Clause
 * One region of a peer.
 */

#include "import.h"

#include <stdlib.h>

cis_import_t *cis_import_find(const cis_peer_t *peer, uint64_t region,
                              uint64_t base)
{
    cis_ranges_for_each (range, &peer->imports, base, base + 1) {
        cis_import_t *import = cis_import_at(range);

        if ((import->region.id == region) && !import->is_revoked) {
            return import;
        }
    }

    return NULL;
}

cis_import_t *cis_import_hold(cis_import_t *import)
{
    ++import->refs;
    return import;
}

static cis_import_t *import_create(cis_peer_t *peer, const cis_region_t *region)
{
    cis_import_t *import = malloc(sizeof(*import));

    if (import != NULL) {
        *import = (cis_import_t){.region     = *region,
                                 .peer       = cis_peer_hold(peer),
                                 .words      = peer->words,
                                 .is_watched = peer->link != NULL};
        ucs_list_head_init(&import->mappings);
        cis_ranges_add(&peer->imports, &import->range, region->base,
                       cis_region_end(region));
    }

    return import;
}

static void send_closed(cis_peer_t *peer, uint64_t region, unsigned grants,
                        bool took_close)
{
    const cis_closed_t closed = {cis_head(CIS_MESSAGE_CLOSED), region, grants,
                                 took_close};

    if (grants > 0) {
        cis_peer_send(peer, &closed.head);
    }
}

cis_import_t *cis_import_get(cis_peer_t *peer, const cis_region_t *region,
                             bool is_granted)
{
    const cis_subscribe_t subscribe = {cis_head(CIS_MESSAGE_SUBSCRIBE),
                                       region->id, region->base};
    cis_import_t *import = cis_import_find(peer, region->id, region->base);

    if (import == NULL) {
        import = import_create(peer, region);
    }

    if (import == NULL) {
        send_closed(peer, region->id, is_granted ? 1 : 0, false);
        return NULL;
    }

    if (!is_granted && import->is_watched && (import->grants == 0)) {
        cis_peer_send(peer, &subscribe.head);
        is_granted = true;
    }

    import->grants += is_granted;
    return cis_import_hold(import);
}

void cis_import_give_back(cis_import_t *import, bool took_close)
{
    send_closed(import->peer, import->region.id, import->grants, took_close);
    import->grants = 0;
}

void cis_import_put(cis_import_t *import)
{
    if (--import->refs == 0) {
        cis_import_give_back(import, import->was_mapped);
        cis_ranges_remove(&import->peer->imports, &import->range);
        cis_peer_put(import->peer);
        free(import);
    }
}

bool cis_import_is_valid(const cis_import_t *import)
{
    return !import->is_revoked &&
           ((import->words == NULL) ||
            ((cis_region_state(import->words, import->region.id) ==
              CIS_WORD_VALID) &&
             !cis_words_owner_is_gone(import->words)));
}
