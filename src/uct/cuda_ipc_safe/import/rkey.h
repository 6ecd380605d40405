/* SPDX-License-Identifier: BSD-3-Clause
 * An unpacked key: a range of a peer's addresses, and the mappings that it has
 * needed so far. Usually that is one. It gains more for further chunks and
 * devices, and as the memory at its addresses changes.
 *
 * The application holds one reference, and each operation that waits another.
 * Only rkey.c writes an rkey, apart from its views. Any thread may use one.
 */

#ifndef CIS_RKEY_H
#define CIS_RKEY_H

#include "slots.h"

typedef struct cis_rkey {
    /* Constant. */
    uint64_t base;
    uint64_t size;
    int device; /* The one that it was unpacked for. */
    cis_peer_t *peer;
    cis_key_t key;

    /* Its first mapping, if that covers all of it. It is set once, and stays
     * even when it is retired, so it can be pinned without any lock. */
    _Atomic(cis_mapping_t *) whole;

    /* The others. They change under both the lock and this mutex, which is
     * taken second. */
    pthread_mutex_t mutex;
    cis_slots_t slots;

    unsigned refs;         /* Under the lock. */
    struct cis_rkey *next; /* Among the spares. */
    /* These two are view.c's. The flag spares most releases its mutex. */
    ucs_list_link_t views;
    atomic_bool had_view;
} cis_rkey_t;

/* With the lock held: */

/* NULL if out of memory. */
cis_rkey_t *cis_rkey_create(const cis_key_t *key, int device);
void cis_rkey_hold(cis_rkey_t *rkey);
void cis_rkey_put(cis_rkey_t *rkey);

/* Frees the rkeys that are kept for reuse while a domain is open. */
void cis_rkeys_free_spares(void);

/* What the word of the key's first region says; without words, it is valid. */
static inline uint64_t cis_rkey_first_state(const cis_rkey_t *rkey)
{
    return (rkey->peer->words == NULL)
               ? CIS_WORD_VALID
               : cis_region_state(rkey->peer->words, rkey->key.region.id);
}

/* Whether it can never get another mapping. */
bool cis_rkey_is_stale(const cis_rkey_t *rkey);

/* Takes a key reference to a usable mapping, in the place of those that it
 * overlaps. False if out of memory. */
bool cis_rkey_add(cis_rkey_t *rkey, cis_mapping_t *mapping);

/* Moves *at past what the rkey has usable mappings for on the device. Returns
 * where the next of those starts, or where the rkey ends. */
uint64_t cis_rkey_next_gap(const cis_rkey_t *rkey, int device, uint64_t *at);

/* Without the lock: */

/* Pins the first usable one of its slots between start and end, or gives NULL.
 */
cis_mapping_t *cis_rkey_pin_slot(cis_rkey_t *rkey, uint64_t start, uint64_t end,
                                 int device);

/* Pins the mapping of address on the device, if there is one and its words say
 * that it is valid. Else NULL. It makes no driver call, and never waits. */
static inline cis_mapping_t *cis_rkey_pin(cis_rkey_t *rkey, uint64_t address,
                                          int device)
{
    cis_mapping_t *whole = rkey->whole;

    return ((whole != NULL) && (whole->device == device) &&
            (cis_mapping_validity(whole, rkey->key.registration) ==
             CIS_VALID) &&
            cis_mapping_pin(whole))
               ? whole
               : cis_rkey_pin_slot(rkey, address, address + 1, device);
}

#endif
