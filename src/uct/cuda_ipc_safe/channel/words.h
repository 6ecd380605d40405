/* SPDX-License-Identifier: BSD-3-Clause
 * The table of validity words, in memory that an owner writes and its importers
 * read. Where it can be reached, no key is used unless it says so.
 *
 * Each region and each packed registration has a word. The owner changes it
 * before the memory changes, so neither a stopped process nor a full socket can
 * hide that. All accesses are sequentially consistent.
 *
 * An id is a serial number and the index of a word. A word is a serial number
 * and a cis_word_state_t. A region's word has the region's own serial until the
 * region ends. A registration's word has the serial of the latest registration
 * that was invalidated there, so a plain deregistration writes nothing.
 */

#ifndef CIS_WORDS_H
#define CIS_WORDS_H

#include "base/wire.h"

#include <linux/futex.h>
#include <pthread.h>

#define CIS_WORD_COUNT ((uint64_t)1 << 20)

typedef enum {
    CIS_WORD_VALID,
    CIS_WORD_ENDING, /* The owner waits for running copies. */
    CIS_WORD_GONE    /* It has gone on. A free that is refused is undone. */
} cis_word_state_t;

typedef struct {
    /* A robust mutex that the owner's worker holds. The kernel marks its first
     * 32 bits when that thread ends, before any socket hangs up. */
    union {
        pthread_mutex_t life;
        uint32_t futex;
        uint8_t room[64];
    };

    cis_id_t process;
    uint8_t unused[48];
    uint64_t word[CIS_WORD_COUNT]; /* Untouched pages cost nothing. */
} cis_words_t;

/* In the order in which a later one overrules an earlier. */
typedef enum {
    CIS_VALID,
    /* No copy may start, but one that ends now is good. */
    CIS_FREEING,
    CIS_INVALIDATING,
    /* A get that has not been seen to end fails. A put may have arrived, and
     * been seen by the owner, unless its registration was invalidated. */
    CIS_FREED,
    CIS_OWNER_GONE,
    CIS_INVALIDATED
} cis_validity_t;

/* For importers. These keep no state, and need no lock. */

static inline uint64_t cis_word_past(const cis_words_t *words, uint64_t id)
{
    return __atomic_load_n(&words->word[id % CIS_WORD_COUNT],
                           __ATOMIC_SEQ_CST) -
           (id - (id % CIS_WORD_COUNT));
}

static inline bool cis_words_owner_is_gone(const cis_words_t *words)
{
    return __atomic_load_n(&words->futex, __ATOMIC_SEQ_CST) & FUTEX_OWNER_DIED;
}

static inline cis_validity_t cis_registration_validity(const cis_words_t *words,
                                                       uint64_t registration)
{
    int64_t past = (int64_t)cis_word_past(words, registration);

    if (past < 0) {
        return cis_words_owner_is_gone(words) ? CIS_OWNER_GONE : CIS_VALID;
    }

    return (past == CIS_WORD_ENDING) ? CIS_INVALIDATING : CIS_INVALIDATED;
}

/* Anything but a cis_word_state_t means that the region has ended for good. */
static inline uint64_t cis_region_state(const cis_words_t *words,
                                        uint64_t region)
{
    return cis_word_past(words, region);
}

/* Both return NULL on failure. The first goes through /proc, and needs no help
 * from the owner. The descriptor stays the caller's. */
const cis_words_t *cis_words_open(const cis_owner_t *owner);
const cis_words_t *cis_words_map(int fd, const cis_id_t *process);

/* words may be NULL. */
void cis_words_unmap(const cis_words_t *words);

/* For the owner, with the lock held. */

typedef enum {
    CIS_WORD_FOR_REGION,
    CIS_WORD_FOR_REGISTRATION
} cis_word_use_t;

/* Makes the table if there is none. Returns a new id that is valid, or 0. */
uint64_t cis_word_take(cis_word_use_t use);
void cis_word_set(uint64_t id, cis_word_state_t state);
void cis_word_give_back(uint64_t id, cis_word_use_t use);

/* Our own table, once there is one. */
const cis_words_t *cis_words_own(void);

/* The id that was taken last. */
uint64_t cis_words_latest(void);

/* -1 without a table. */
int cis_words_fd(void);

/* For the worker: ties the table's life, if there is one, to this thread. */
void cis_words_hold(void);
bool cis_words_are_held(void);

/* That thread must have ended. */
void cis_words_destroy(void);

#endif
