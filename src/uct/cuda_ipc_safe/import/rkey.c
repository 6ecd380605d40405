/* SPDX-License-Identifier: BSD-3-Clause
 * An unpacked key.
 */

#include "rkey.h"

#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

/* UCP unpacks a key for each message that it receives, so the rkeys of a
 * window come from here, and only further ones from the heap. Under the lock.
 */
static cis_rkey_t reserve[256];
static cis_rkey_t *spares[ucs_static_array_size(reserve)];
static size_t spare_count, ever_taken;

static cis_rkey_t *take(void)
{
    if (spare_count > 0) {
        ASAN_UNPOISON_MEMORY_REGION(spares[spare_count - 1], sizeof(*reserve));
        return spares[--spare_count];
    }

    return (ever_taken < ucs_static_array_size(reserve))
               ? &reserve[ever_taken++]
               : malloc(sizeof(*reserve));
}

static void give_back(cis_rkey_t *rkey)
{
    if (((uintptr_t)rkey - (uintptr_t)reserve) < sizeof(reserve)) {
        ASAN_POISON_MEMORY_REGION(rkey, sizeof(*rkey));
        spares[spare_count++] = rkey;
    } else {
        free(rkey);
    }
}

cis_rkey_t *cis_rkey_create(const cis_key_t *key, int device)
{
    cis_peer_t *peer = cis_peer_get(&key->owner.process);
    cis_rkey_t *rkey;

    if (peer == NULL) {
        return NULL;
    }

    rkey = take();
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
    rkey->slots  = (cis_slots_t){.at = NULL};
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

    for (size_t i = 0; i < rkey->slots.count; ++i) {
        cis_mapping_put(rkey->slots.at[i]);
    }

    cis_peer_put(rkey->peer);
    free((void *)rkey->slots.at);
    give_back(rkey);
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
        cis_range_holds(mapping->base, mapping->size, rkey->base, rkey->size)) {
        rkey->whole = mapping;
        return true;
    }

    pthread_mutex_lock(&rkey->mutex);
    while ((old = cis_slots_find(&rkey->slots, mapping->device, mapping->base,
                                 mapping->base + mapping->size)) != NULL) {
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
    return !(mapping->uses & CIS_USE_RETIRED) &&
           (cis_mapping_validity(mapping, rkey->key.registration) == CIS_VALID);
}

uint64_t cis_rkey_next_gap(const cis_rkey_t *rkey, int device, uint64_t *at)
{
    const cis_slots_t *slots   = &rkey->slots;
    const cis_mapping_t *whole = rkey->whole;
    uint64_t end               = rkey->base + rkey->size;

    if ((whole != NULL) && (whole->device == device) &&
        is_usable(rkey, whole)) {
        return *at = end;
    }

    for (size_t i = cis_slots_after(slots, device, *at);
         (i < slots->count) && (slots->at[i]->device == device); ++i) {
        const cis_mapping_t *slot = slots->at[i];

        if (is_usable(rkey, slot)) {
            if (slot->base > *at) {
                return slot->base;
            }

            *at = slot->base + slot->size;
        }
    }

    return end;
}

cis_mapping_t *cis_rkey_pin_slot(cis_rkey_t *rkey, uint64_t address, int device)
{
    cis_mapping_t *mapping;

    pthread_mutex_lock(&rkey->mutex);
    mapping = cis_slots_find(&rkey->slots, device, address, address + 1);
    if ((mapping != NULL) &&
        !(is_usable(rkey, mapping) && cis_mapping_pin(mapping))) {
        mapping = NULL;
    }

    pthread_mutex_unlock(&rkey->mutex);
    return mapping;
}
