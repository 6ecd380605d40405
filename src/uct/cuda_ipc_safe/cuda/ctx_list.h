/* SPDX-License-Identifier: BSD-3-Clause
 * The contexts that we know. Any thread may call these, without the lock.
 */
#ifndef CIS_CTX_LIST_H
#define CIS_CTX_LIST_H

#include "context.h"

void cis_ctx_put(cis_ctx_t *ctx);

/* While this is on, records stay until their contexts end. */
void cis_ctx_keep_records(bool keep);

/* Records the thread's context, if any. The driver cannot list user contexts,
 * so we know only those that we were called in. */
void cis_ctx_note_current(void);

/* Returns a reference to a live context on the device, or NULL. It prefers
 * owner, which is NULL or owns live memory there; then the thread's context;
 * then an active primary one; then any other that we know. */
cis_ctx_t *cis_ctx_pick(int device, CUcontext owner);

/* Return a reference to a context that we know and take to be alive, or NULL.
 * They make no driver call. */
cis_ctx_t *cis_ctx_known_primary(int device);
cis_ctx_t *cis_ctx_known_other(CUcontext handle);

#endif
