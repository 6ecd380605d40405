/* SPDX-License-Identifier: BSD-3-Clause
 * An rkey to a span of a peer's segment. It has a binding for each chunk and
 * device, and gains new ones as the memory at those addresses changes.
 *
 * Its handle is a binding without a mapping, of which only the window's range,
 * the registration and the key's flags count. Any thread may call these,
 * without the lock. Ranges lie within the window.
 */
#ifndef CIS_SPAN_H
#define CIS_SPAN_H

#include "base/span_key.h"
#include "binding.h"
#include "cuda/scope.h"

#include <ucs/type/status.h>

static inline bool cis_is_span(const cis_binding_t *rkey)
{
    return rkey->mapping == NULL;
}

/* Opens the chunks that are there on ctx's device. *was_open says that all of
 * them were already. */
cis_reason_t cis_span_create(const cis_span_key_t *key, cis_ctx_t *ctx,
                             cis_binding_t **rkey_p, bool *was_open);

/* With the lock held: frees it, and yields its bindings as a chain for the
 * caller to end. */
cis_binding_t *cis_span_dissolve(cis_binding_t *rkey);

const cis_span_key_t *cis_span_key(const cis_binding_t *rkey);

/* As cis_rkey_pin. UCS_ERR_UNREACHABLE if the range has a hole. */
ucs_status_t cis_span_pin(cis_binding_t *rkey, uint64_t remote, size_t length,
                          int device, CUcontext owner, cis_scope_t *scope,
                          cis_binding_t **pin_p);

/* Pins it if all of it is open on the device. Or NULL. */
cis_binding_t *cis_span_try_pin(cis_binding_t *rkey, uint64_t remote,
                                size_t length, int device);

/* Opens the chunks that no earlier pointer holds, on the pin's device, and pins
 * all that are open until the rkey ends. */
ucs_status_t cis_span_pin_for_pointer(cis_binding_t *rkey,
                                      const cis_binding_t *pin);

#endif
