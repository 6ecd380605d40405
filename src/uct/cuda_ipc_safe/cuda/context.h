/* SPDX-License-Identifier: BSD-3-Clause
 * Records of the application's CUDA contexts.
 *
 * Only revive.h starts a context or keeps one alive. A dead one's handle must
 * not reach the driver. The hooks report a context's end, and hold it back
 * while a guest is inside: a thread that is there only because we took it
 * there. Without hooks, a record proves life before each use. Ending a context
 * that is current in another thread which is at work remains the application's
 * error.
 *
 * Any thread may call these, without the lock.
 */
#ifndef CIS_CONTEXT_H
#define CIS_CONTEXT_H

#include "driver.h"

#include <ucs/datastruct/list.h>

#include <stdatomic.h>

#define CIS_ANY_DEVICE (-1)

/* One life of one context. Its first four members and the sentinel are
 * constant. */
typedef struct {
    unsigned long long id;
    CUcontext handle;
    int device;
    bool is_primary;
    /* Never cleared, and publishes nothing else: relaxed reads suffice. */
    atomic_bool dead;
    _Atomic(CUfunction) copy_kernel; /* NULL unless loaded and tried. */
    /* Memory that dies with a user context, if there are no hooks. */
    void *sentinel;
    unsigned long long sentinel_id;
    /* The registry holds a reference, so that a thread with no context can
     * still find this one. Under the lock. */
    bool kept;
    /* Written under the lock. Our threads wait for a release, which may be the
     * last, and a release waits for those that are about to retain the context.
     * They stay out during an end, and all guests do once it is sealed. */
    unsigned releases;
    unsigned arriving;
    atomic_uint ends;
    atomic_uint seals;
    /* A guest adds itself and then reads seals; an end does the reverse. */
    atomic_uint guests;

    /* Held by mappings, streams, scopes and callers too. The last goes under
     * the lock. */
    atomic_uint refs;
    ucs_list_link_t link;
} cis_ctx_t;

/* Grows after each record that is marked dead. */
extern atomic_uint cis_ctx_deaths;

static inline bool cis_ctx_is_dead(const cis_ctx_t *ctx)
{
    return atomic_load_explicit(&ctx->dead, memory_order_relaxed);
}

/* The caller must already hold a reference. */
static inline cis_ctx_t *cis_ctx_get(cis_ctx_t *ctx)
{
    atomic_fetch_add_explicit(&ctx->refs, 1, memory_order_relaxed);
    return ctx;
}

/* Drops a reference. After the last, the record is off the list and the caller
 * must free it. All but a scope call cis_ctx_put instead. */
bool cis_ctx_unref(cis_ctx_t *ctx);

/* Drops the list's reference. The caller has one of its own. */
void cis_ctx_unkeep(cis_ctx_t *ctx);

/* CUDA_ERROR_CONTEXT_IS_DESTROYED if it has ended, which marks it dead. With
 * hooks it makes no driver call. */
CUresult cis_ctx_probe(cis_ctx_t *ctx);

/* The same for a primary context, but always by the driver's word. */
CUresult cis_ctx_probe_primary(cis_ctx_t *ctx);

/* Gives back a retain of ours. The second tells whether this thread is doing
 * so, and may therefore hold any of our mutexes. */
void cis_ctx_release_primary(int device);
bool cis_ctx_is_releasing(void);

/* The next four bracket a call of the driver's, and are for the hooks. */

/* None of our threads enters from here on. */
void cis_ctx_begin_end(cis_ctx_t *ctx);

/* No guest does, and those inside have left on return. */
void cis_ctx_seal(cis_ctx_t *ctx);
void cis_ctx_finish_end(cis_ctx_t *ctx, bool has_ended);

/* change is 1 before a release of a primary context, and -1 after it. */
void cis_ctx_count_releases(cis_ctx_t *ctx, int change);

/* With the lock held. Whether any context is between the first and the third.
 */
bool cis_ctx_any_is_ending(void);

#endif
