/* SPDX-License-Identifier: BSD-3-Clause
 * From a key to a binding: the cache, the exporter's word, and the driver.
 */
#ifndef CIS_OPEN_H
#define CIS_OPEN_H

#include "base/wire.h"
#include "binding.h"

enum {
    /* For a put or get. It cannot fall back, so it waits as long as stock. */
    CIS_OPEN_IN_USE = 1,
    /* Only the owner's word can bring it back. */
    CIS_OPEN_REVOKED = 2
};

/* Yields a binding on ctx's device for an intact key, and whether its mapping
 * was open already. If a close is in the way and the key is not in use yet, the
 * binding is a retired one, and the first use opens another. Any thread may
 * call it, without the lock. */
cis_reason_t cis_binding_open(const cis_key_t *key, cis_ctx_t *ctx,
                              unsigned how, cis_binding_t **binding_p,
                              bool *was_open);

#endif
