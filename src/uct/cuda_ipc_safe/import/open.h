/* SPDX-License-Identifier: BSD-3-Clause
 * From a key to a binding: the cache, the exporter's word, and the driver.
 */
#ifndef CIS_OPEN_H
#define CIS_OPEN_H

#include "base/wire.h"
#include "binding.h"

/* Yields a binding on ctx's device for an intact key. It is added to rkey, or
 * is a new rkey if that is NULL. Any thread may
 * call it, without the lock. */
cis_reason_t cis_binding_open(const cis_key_t *key, cis_ctx_t *ctx,
                              cis_binding_t *rkey, cis_binding_t **binding_p);

#endif
