/* SPDX-License-Identifier: BSD-3-Clause
 * Mappings of peers' memory, and when they close. mapping.c has the states.
 *
 * Call everything with the lock held, unless a comment says otherwise. After a
 * call that can make a mapping idle, call cis_cache_finish_unlocking
 * before giving the lock up.
 */
#ifndef CIS_MAPPING_H
#define CIS_MAPPING_H

#include "base/wire.h"
#include "binding.h"
#include "cuda/kind.h"
#include "peer.h"
#include "state.h"

/* The mappings of one export. Its owner sets it up, and may free it in changed
 * once the list is empty. */
typedef struct cis_mappings {
    cis_key_body_t key; /* Constant. */
    cis_peer_t *peer;   /* Constant. */
    bool expires;       /* Constant: nobody will revoke it. */
    bool revoked;
    /* A retired binding has lost a pin, or a mapping has closed. */
    void (*changed)(struct cis_mappings *set);
    ucs_list_link_t list;
} cis_mappings_t;

/* Why a revoked set still has the driver's mapping. */
typedef enum {
    CIS_OBSTACLE_NONE,
    CIS_OBSTACLE_PINNED,
    CIS_OBSTACLE_CLOSING
} cis_obstacle_t;

/* Whether another thread is opening one on the device; wait for it, then. */
bool cis_mappings_opening(const cis_mappings_t *set, int device);

/* Binds to the mapping on ctx's device. If there was none, *is_new is set, and
 * the caller must call cis_mapping_opened. NULL if out of memory. */
cis_binding_t *cis_mappings_bind(cis_mappings_t *set,
                                 const cis_key_tail_t *tail, cis_ctx_t *ctx,
                                 bool *is_new);

/* A chunk stays mapped when its context ends, and keeps its place in the mirror
 * while a pointer or a list holds it. This moves such a mapping to ctx, and
 * returns the dead context for the caller to put; else NULL. */
cis_ctx_t *cis_mappings_revive(cis_mappings_t *set, cis_ctx_t *ctx);

/* map is NULL if the open failed. */
void cis_mapping_opened(cis_binding_t *binding, const cis_local_map_t *map);

/* A live context on ctx's device, other than ctx, that has the set open. */
cis_ctx_t *cis_mappings_other_ctx(const cis_mappings_t *set,
                                  const cis_ctx_t *ctx);

/* Has a mapping that is opening use another context. */
void cis_mapping_move_unlocking(cis_binding_t *binding, cis_ctx_t *ctx);

/* Needs no lock. */
cis_mappings_t *cis_binding_set(const cis_binding_t *binding);

/* Frees the binding, now or with its last pin. */
void cis_binding_end(cis_binding_t *binding);

/* Ends a chain of them, and makes the closes that this brings about. */
void cis_bindings_end_unlocking(cis_binding_t *chain);

/* Without the lock. */
void cis_binding_unpin(cis_binding_t *binding);

/* Without the lock: keeps a pinned binding so until cis_binding_let_go. False
 * if it is held already. */
bool cis_binding_hold(cis_binding_t *binding);
void cis_binding_let_go(cis_binding_t *binding);

/* These four leave the rest to the owner, who calls cis_mappings_settle. */

/* Stops new work for good, and adds flags to the bindings. */
void cis_mappings_revoke(cis_mappings_t *set, unsigned flags);
/* Adds flags to one registration's bindings, or to all if that is 0. */
void cis_mappings_flag(cis_mappings_t *set, uint64_t registration,
                       unsigned flags);
void cis_mappings_retire_dead(cis_mappings_t *set);
void cis_mappings_end_pointers(cis_mappings_t *set);

/* Queues what can now be closed, and frees what is closed and unbound. */
void cis_mappings_settle(cis_mappings_t *set);

bool cis_mappings_closed(const cis_mappings_t *set);
bool cis_mappings_pinned(const cis_mappings_t *set, uint64_t registration);

bool cis_mappings_in_use(const cis_mappings_t *set, int device);

/* The calls below want mappings closed at once; cis_cache_await_unlocking or
 * cis_cache_finish_unlocking must follow. device may be CIS_ANY_DEVICE. */

/* Returns how many there were. */
unsigned cis_mappings_drop_idle(cis_mappings_t *set, int device);

/* For closes that are queued already, whatever CLOSE says. */
cis_obstacle_t cis_mappings_hurry(cis_mappings_t *set);
void cis_cache_hurry_all(void);

/* Evicts idle mappings until so much more is within the limits. */
void cis_cache_trim(size_t more_count, size_t more_bytes);

/* Evicts at least size bytes of idle mappings on the device, as far as there
 * are any. Returns whether there were. */
bool cis_cache_evict(int device, size_t size);

/* Makes the closes that fall to the caller. */
void cis_cache_finish_unlocking(void);

/* The same, and then waits for our threads' closes, but no longer than patience
 * for any one: it may be behind a kernel that is waiting for the caller. */
void cis_cache_await_unlocking(double patience);

/* Makes one of a closer's closes. Returns whether there was one. */
bool cis_cache_close_next_unlocking(cis_closer_t closer);

/* Has idle mappings closed that nobody will revoke, once they are old. */
void cis_cache_expire(void);

#endif
