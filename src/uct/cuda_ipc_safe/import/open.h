/* SPDX-License-Identifier: BSD-3-Clause
 * Getting a lease the long way: asking the exporter and opening a mapping.
 */
#ifndef CIS_ATTACH_H
#define CIS_ATTACH_H

#include "import/rkey.h"
#include "base/wire.h"

/* Yields a lease on ctx's device for a key that has passed cis_key_parse. It
 * is appended to owner, or is a new key if that is NULL. A failure is not
 * remembered. Any thread may call it, without the lock. */
cis_reason_t cis_attach(const cis_key_t *key, cis_ctx_t *ctx,
                        cis_lease_t *owner, cis_lease_t **lease_p);

#endif
