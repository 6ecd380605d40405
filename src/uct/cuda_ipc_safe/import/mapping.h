/* SPDX-License-Identifier: BSD-3-Clause
 * One region of a peer on one device, from its handle until it is closed.
 *
 *   NEW <-> OPENING -> OPEN <-> IDLE -> CLOSING -> CLOSED
 *    |                   '-> RETIRED <-'    ^        ^
 *    |                          '-----------'        |
 *    '-----------------------------------------------'
 *
 * Two things hold a mapping. A key reference, which an rkey has, keeps it from
 * being evicted, and keeps the struct; a revocation still closes it. A pin,
 * which a copy or a view has, keeps the memory mapped whatever happens.
 *
 * An owner sends a REVOKE when a region ends, and waits briefly for the answer.
 * That goes out once each of the region's mappings has closed, or has been left
 * to nobody.
 *
 * Only mapping.c writes a mapping. Call everything with the lock held, unless a
 * comment says otherwise.
 */

#ifndef CIS_MAPPING_H
#define CIS_MAPPING_H

#include "cuda/kind.h"
#include "peer.h"

typedef enum {
    CIS_MAPPING_NEW,     /* It has its handle, and any holder may open it. */
    CIS_MAPPING_OPENING, /* One of them is calling the driver. */
    CIS_MAPPING_OPEN,
    CIS_MAPPING_IDLE,    /* Nothing holds it, so it may be evicted. */
    CIS_MAPPING_RETIRED, /* It takes no new pin, and closes after the last. */
    CIS_MAPPING_CLOSING, /* It is in a closer's list, or with the driver. */
    CIS_MAPPING_CLOSED   /* It is freed with its last key reference. */
} cis_mapping_state_t;

/* Who makes a close, which can wait for the application's kernels. */
typedef enum {
    CIS_BY_APPLICATION, /* In its next progress, unpack or release. */
    CIS_BY_REAPER,
    CIS_BY_WORKER, /* For pools, whose closes wait for nothing. */
    CIS_BY_NOBODY, /* Until its place is needed. */
    CIS_CLOSER_LAST
} cis_closer_t;

/* The parts of a mapping's uses. They share a word, so that whoever retires the
 * mapping sees a pin, or whoever pins it sees the flag. */
#define CIS_USE_NO_PINS ((uint64_t)1)
#define CIS_USE_PIN     ((uint64_t)2)
#define CIS_USE_KEY     ((uint64_t)1 << 32)

typedef struct {
    /* Constant once it is open; a holder may read them without the lock. */
    cis_region_t region;      /* In its owner's addresses. */
    uint64_t shift;           /* Gives our address. A view has its own. */
    const cis_words_t *words; /* NULL if they were out of reach. */
    cis_ctx_t *ctx; /* Valid while pinned. NULL for a chunk, which has none. */
    cis_local_map_t map;
    int device;
    bool is_watched; /* Its owner will revoke it; else it expires. */
    bool is_alias;   /* A second mapping of a chunk, for a view. */

    _Atomic uint64_t uses;
    /* Its owner has hung up, or has put other memory at its addresses. */
    atomic_bool is_lost;

    cis_mapping_state_t state;
    cis_closer_t closer; /* While CLOSING; CIS_CLOSER_LAST once it has begun. */
    unsigned lasting;    /* Pins that will not end by themselves. */
    double idle_since;   /* Infinite until the worker has seen it idle. */
    bool is_revoked;     /* It is never opened or found again. */
    uint64_t receipt;    /* Of the REVOKE whose answer waits for it, or 0. */
    cis_handle_t handle; /* Until it is open. */
    cis_peer_t *peer;    /* A reference, until it is closed. */
    cis_range_t range;   /* Among the peer's, until then. */
    ucs_list_link_t link; /* Among the idle, or those to be closed. */
} cis_mapping_t;

/* Mappings in the order of their addresses, each with a key reference. */
typedef struct {
    unsigned count;
    uint64_t next; /* The set's maker has looked at the addresses before it. */
    cis_mapping_t *at[CIS_MAX_GRANTS];
} cis_mapping_set_t;

typedef struct {
    ucs_list_link_t idle; /* Least recently used first. */
    size_t unwatched;     /* Open or idle mappings with no channel. */
    uint64_t closed;      /* Counts the closes. */
    /* A copy or a view holds up a close, or an owner wants a drain. The worker
     * is then to look at the queues. */
    bool pins_wanted;
    atomic_bool application_has_closes; /* May be read without the lock. */
} cis_cache_t;

extern const cis_cache_t *const cis_cache;

/* These three are for a holder, without the lock. */

/* Of a copy under a key with that registration. */
static inline cis_validity_t cis_mapping_validity(const cis_mapping_t *mapping,
                                                  uint64_t registration)
{
    cis_validity_t of_key = CIS_VALID, of_region = CIS_VALID;

    if (mapping->words != NULL) {
        uint64_t state = cis_region_state(mapping->words, mapping->region.id);

        of_key = cis_registration_validity(mapping->words, registration);
        if (ucs_unlikely(state != CIS_WORD_VALID)) {
            of_region = (state == CIS_WORD_ENDING) ? CIS_FREEING : CIS_FREED;
        }
    }

    if (ucs_unlikely(mapping->is_lost)) {
        of_region = CIS_FREED;
    }

    return (of_key > of_region) ? of_key : of_region;
}

/* False unless it is OPEN or IDLE. */
static inline bool cis_mapping_pin(cis_mapping_t *mapping)
{
    uint64_t uses = mapping->uses;

    while (!(uses & CIS_USE_NO_PINS)) {
        if (atomic_compare_exchange_weak(&mapping->uses, &uses,
                                         uses + CIS_USE_PIN)) {
            return true;
        }
    }

    return false;
}

void cis_mapping_unpin(cis_mapping_t *mapping);

static inline cis_mapping_t *cis_mapping_at(cis_range_t *range)
{
    return ucs_container_of(range, cis_mapping_t, range);
}

static inline bool cis_mapping_is_open(const cis_mapping_t *mapping)
{
    return (mapping->state == CIS_MAPPING_OPEN) ||
           (mapping->state == CIS_MAPPING_IDLE);
}

/* Whether its region lives, as far as we can tell. */
bool cis_mapping_is_valid(const cis_mapping_t *mapping);

/* Adds the region's mapping on the device to a set that has room, and makes a
 * NEW one if need be. It always takes the handle. With is_granted the owner has
 * just granted the region; otherwise this subscribes. False if out of memory.
 */
bool cis_mapping_set_add(cis_mapping_set_t *set, cis_peer_t *peer,
                         const cis_region_t *region, int device,
                         cis_handle_t handle, bool is_granted);
void cis_mapping_set_clear(cis_mapping_set_t *set);

/* A holder calls these around the driver. map is NULL if the open failed. ctx
 * is NULL for a chunk. */
void cis_mapping_opening(cis_mapping_t *mapping);
void cis_mapping_opened(cis_mapping_t *mapping, const cis_local_map_t *map,
                        cis_ctx_t *ctx);

/* Takes and drops a key reference. */
void cis_mapping_get(cis_mapping_t *mapping);
void cis_mapping_put(cis_mapping_t *mapping);

/* Records a further map of a pinned chunk. The result has one pin, and closes
 * after it. NULL if out of memory. */
cis_mapping_t *cis_mapping_create_alias(const cis_mapping_t *source,
                                        const cis_local_map_t *map);

/* Without the lock. Says that a pin is now a view's, or that of a copy whose
 * end cannot be seen (1), or no longer is (-1). */
void cis_mapping_count_lasting(cis_mapping_t *mapping, int change);

/* Ends it for good, and sets its is_lost if lost. */
void cis_mapping_revoke(cis_mapping_t *mapping, bool lost);

/* Revokes the region's mappings, and sees to the answer. */
void cis_mappings_handle_revoke(cis_peer_t *peer, const cis_revoke_t *revoke);

/* Revokes all of the peer's that are watched, or all that are not. */
void cis_mappings_revoke(cis_peer_t *peer, bool watched, bool lost);

/* Retires the mappings of contexts that were found dead since the last call. */
void cis_mappings_retire_dead(void);

/* Retires the mappings of a context that is ending or has ended, and leaves to
 * the application those closes that can be made now. */
void cis_mappings_leave_ctx(const cis_ctx_t *ctx);

/* Retires it, even if keys hold it, and has it closed even under CLOSE=lazy. */
void cis_mapping_close_now(cis_mapping_t *mapping);
void cis_mappings_hurry_all(void);

/* Takes one from OPEN to CLOSING while the reaper is still giving access to it,
 * so that the reaper closes it after that. */
void cis_mapping_close_on_reaper(cis_mapping_t *mapping);

/* Evicts idle mappings until so much more is within the cache's limits. */
void cis_mappings_trim(size_t more_count, size_t more_bytes);

/* Closes the mappings without a channel that are old and idle, or freed. */
void cis_mappings_expire(void);

/* Sets pins_wanted and wakes the worker, or clears it. */
void cis_mappings_want_pins(bool wanted);

/* Makes one of a closer's closes. Returns whether there was one. */
bool cis_mappings_close_next_unlocking(cis_closer_t closer);

/* Makes the application's closes, and then waits for our threads', but no
 * longer than patience for any one: it may be behind a kernel that is waiting
 * for the caller. */
void cis_mappings_await_closes_unlocking(double patience);

#endif
