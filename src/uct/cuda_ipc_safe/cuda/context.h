/* SPDX-License-Identifier: BSD-3-Clause
 * Records of the application's CUDA contexts.
 *
 * We never create a context or keep one alive, and a dead one's handle must not
 * reach the driver. The hooks report a context's end, and hold it back while
 * one of our threads is inside. They can be missing, so a record also proves
 * life before a use. Ending a context while another thread of the application
 * is in the middle of using it remains the application's error.
 *
 * Any thread may call these, without the lock.
 */
#ifndef CIS_CONTEXT_H
#define CIS_CONTEXT_H

#include "driver.h"

#include <ucs/datastruct/list.h>

#include <stdatomic.h>

#define CIS_ANY_DEVICE (-1)

/* One life of one context. Its first three members and the sentinel are
 * constant. */
typedef struct {
    unsigned long long id;
    CUcontext handle;
    int device;
    /* Never cleared, and publishes nothing else: relaxed reads suffice. */
    atomic_bool dead;
    _Atomic(CUfunction) copy_kernel; /* NULL unless loaded and tried. */
    /* Memory that dies with a user context. NULL for a primary one, whose
     * state the driver will tell. */
    void *sentinel;
    unsigned long long sentinel_id;
    /* The registry holds a reference, so that a thread with no context can
     * still find this one. Under the lock. */
    bool kept;
    /* Under the lock. Our threads wait for a release, which may be the last,
     * and stay out during an end. An end waits for those inside, and a release
     * for those that are about to retain the context. */
    unsigned releases;
    unsigned ends;
    unsigned arriving;
    unsigned inside;

    /* Held by mappings, streams and callers too. The last goes under the lock.
     */
    atomic_uint refs;
    ucs_list_link_t link;
} cis_ctx_t;

/* Grows after each record that is marked dead. */
extern atomic_uint cis_ctx_deaths;

static inline bool cis_ctx_is_dead(const cis_ctx_t *ctx)
{
    return atomic_load_explicit(&ctx->dead, memory_order_relaxed);
}

static inline bool cis_ctx_is_primary(const cis_ctx_t *ctx)
{
    return ctx->sentinel == NULL;
}

/* The caller must already hold a reference. */
static inline cis_ctx_t *cis_ctx_get(cis_ctx_t *ctx)
{
    atomic_fetch_add_explicit(&ctx->refs, 1, memory_order_relaxed);
    return ctx;
}

/* Drops the list's reference. The caller has one of its own. */
void cis_ctx_unkeep(cis_ctx_t *ctx);

/* CUDA_ERROR_CONTEXT_IS_DESTROYED if it has ended, which marks it dead. */
CUresult cis_ctx_probe(cis_ctx_t *ctx);

/* The next four bracket a call of the driver's, and are for the hooks. */

/* None of our threads enters from here on. */
void cis_ctx_begin_end(cis_ctx_t *ctx);

/* Waits until they have left. */
void cis_ctx_await_threads(cis_ctx_t *ctx);
void cis_ctx_finish_end(cis_ctx_t *ctx, bool has_ended);

/* change is 1 before a release of a primary context, and -1 after it. */
void cis_ctx_count_releases(cis_ctx_t *ctx, int change);

/* With the lock held. Whether any context is between the first and the third.
 */
bool cis_ctx_any_is_ending(void);

#endif
