/* SPDX-License-Identifier: BSD-3-Clause
 * An unpacked key.
 */

#include "rkey.h"

#include "base/process.h"

#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

/* UCP unpacks a key for each message that it receives, so the rkeys of a window
 * are used again, with their slots. */
#define CIS_MAX_SPARES 256

static cis_rkey_t *spares; /* Under the lock. */
static int spare_count;

static void free_spares_beyond(int most)
{
    for (; spare_count > most; --spare_count) {
        cis_rkey_t *rkey = spares;

        spares = rkey->next;
        free((void *)rkey->slots.at);
        free(rkey);
    }
}

void cis_rkeys_free_spares(void)
{
    free_spares_beyond(0);
}

cis_rkey_t *cis_rkey_create(const cis_key_t *key, int device)
{
    cis_peer_t *peer = cis_peer_get(&key->owner.process);
    cis_rkey_t *rkey = spares;

    if (peer == NULL) {
        return NULL;
    }

    if (rkey != NULL) {
        spares = rkey->next;
        --spare_count;
        ASAN_UNPOISON_MEMORY_REGION(rkey, offsetof(cis_rkey_t, slots));
    } else {
        rkey = calloc(1, sizeof(*rkey));
    }

    if (rkey == NULL) {
        cis_peer_put(peer);
        return NULL;
    }

    rkey->base   = cis_key_start(key);
    rkey->size   = cis_key_end(key) - rkey->base;
    rkey->device = device;
    rkey->peer   = peer;
    rkey->key    = *key;
    rkey->mutex  = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    rkey->refs   = 1;
    atomic_init(&rkey->whole, NULL);
    atomic_init(&rkey->had_view, false);
    ucs_list_head_init(&rkey->views);
    return rkey;
}

void cis_rkey_hold(cis_rkey_t *rkey)
{
    ++rkey->refs;
}

void cis_rkey_put(cis_rkey_t *rkey)
{
    if (--rkey->refs > 0) {
        return;
    }

    if (rkey->whole != NULL) {
        cis_mapping_put(rkey->whole);
    }

    while (rkey->slots.count > 0) {
        cis_mapping_put(rkey->slots.at[--rkey->slots.count]);
    }

    cis_peer_put(rkey->peer);
    ASAN_POISON_MEMORY_REGION(rkey, offsetof(cis_rkey_t, slots));
    rkey->next = spares;
    spares     = rkey;
    ++spare_count;
    free_spares_beyond(cis_process.running ? CIS_MAX_SPARES : 0);
}

/* A VMM key outlives its first chunk, and a free that has gone to the driver
 * may have been refused. */
bool cis_rkey_is_stale(const cis_rkey_t *rkey)
{
    const cis_words_t *words = rkey->peer->words;
    uint64_t state           = cis_rkey_first_state(rkey);

    if (words == NULL) {
        return (rkey->whole != NULL) && rkey->whole->is_lost;
    }

    return (cis_registration_validity(words, rkey->key.registration) !=
            CIS_VALID) ||
           ((rkey->key.region.kind != CIS_KIND_VMM) &&
            (state != CIS_WORD_VALID) && (state != CIS_WORD_GONE));
}

bool cis_rkey_add(cis_rkey_t *rkey, cis_mapping_t *mapping)
{
    cis_mapping_t *old;
    bool is_added;

    if (mapping == rkey->whole) {
        return true;
    }

    cis_mapping_get(mapping);
    if ((rkey->whole == NULL) &&
        cis_range_holds(mapping->region.base, mapping->region.size, rkey->base,
                        rkey->size)) {
        rkey->whole = mapping;
        return true;
    }

    pthread_mutex_lock(&rkey->mutex);
    while ((old = cis_slots_find(&rkey->slots, mapping->device,
                                 mapping->region.base,
                                 cis_region_end(&mapping->region))) != NULL) {
        cis_slots_remove(&rkey->slots, old);
        cis_mapping_put(old);
    }

    is_added = cis_slots_insert(&rkey->slots, mapping);
    pthread_mutex_unlock(&rkey->mutex);
    if (!is_added) {
        cis_mapping_put(mapping);
    }

    return is_added;
}

static bool is_usable(const cis_rkey_t *rkey, const cis_mapping_t *mapping)
{
    return !(mapping->uses & CIS_USE_NO_PINS) &&
           (cis_mapping_validity(mapping, rkey->key.registration) == CIS_VALID);
}

static cis_mapping_t *first_usable(const cis_rkey_t *rkey, int device,
                                   uint64_t start, uint64_t end)
{
    cis_mapping_t *slot;

    while (
        ((slot = cis_slots_find(&rkey->slots, device, start, end)) != NULL) &&
        !is_usable(rkey, slot)) {
        start = cis_region_end(&slot->region);
    }

    return slot;
}

uint64_t cis_rkey_next_gap(const cis_rkey_t *rkey, int device, uint64_t *at)
{
    const cis_mapping_t *slot = rkey->whole;
    uint64_t end              = rkey->base + rkey->size;

    if ((slot != NULL) && (slot->device == device) && is_usable(rkey, slot)) {
        return *at = end;
    }

    while (((slot = first_usable(rkey, device, *at, end)) != NULL) &&
           (slot->region.base <= *at)) {
        *at = cis_region_end(&slot->region);
    }

    return (slot != NULL) ? slot->region.base : end;
}

cis_mapping_t *cis_rkey_pin_slot(cis_rkey_t *rkey, uint64_t start, uint64_t end,
                                 int device)
{
    cis_mapping_t *slot;

    pthread_mutex_lock(&rkey->mutex);
    do {
        slot = first_usable(rkey, device, start, end);
    } while ((slot != NULL) && !cis_mapping_pin(slot));

    pthread_mutex_unlock(&rkey->mutex);
    return slot;
}
