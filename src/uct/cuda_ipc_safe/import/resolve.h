/* SPDX-License-Identifier: BSD-3-Clause
 * Getting an rkey the mappings that it lacks: from the cache, or else by
 * fetch.h.
 *
 * A call waits for the owner only while its attempt has patience. After that an
 * unpack accepts the key, and a copy keeps its attempt and tries again after
 * the next news. Application threads and the resumer call these, without the
 * lock.
 */

#ifndef CIS_RESOLVE_H
#define CIS_RESOLVE_H

#include "cuda/scope.h"
#include "open.h"
#include "rkey.h"

#include <ucs/type/status.h>

void cis_attempt_end(cis_attempt_t *attempt);

/* Makes the rkey, with all its regions mapped on ctx's device, unless its owner
 * is slow or an old mapping has yet to close. */
cis_reason_t cis_resolve_unpack(const cis_key_t *key, cis_ctx_t *ctx,
                                cis_rkey_t **rkey_p);

/* Pins the mapping of address for a local buffer on device, and proves its
 * context in scope. UCS_ERR_NO_ELEM if the rkey has none in a live context. */
ucs_status_t cis_resolve_pin_held(cis_rkey_t *rkey, uint64_t address,
                                  int device, cis_scope_t *scope,
                                  cis_mapping_t **pin_p);

/* The same after that error. It may open one, which can block in the driver.
 * owner is the buffer's context, if any. UCS_INPROGRESS means
 * that the caller must try again with the same attempt. */
ucs_status_t cis_resolve_pin(cis_rkey_t *rkey, uint64_t address, int device,
                             CUcontext owner, cis_scope_t *scope,
                             cis_attempt_t *attempt, cis_mapping_t **pin_p);

/* Maps all that is in the rkey's range now. A pointer can neither fall back nor
 * be pending, so this waits up to PEER_TIMEOUT for each handle that the key
 * lacks. */
cis_reason_t cis_resolve_all(cis_rkey_t *rkey, cis_ctx_t *ctx);

/* The error for a copy that is not valid, or whose rkey has no mapping. */
static inline ucs_status_t cis_status_of(const cis_words_t *words)
{
    return ((words != NULL) && cis_words_owner_is_gone(words))
               ? UCS_ERR_CONNECTION_RESET
               : UCS_ERR_UNREACHABLE;
}

#endif
