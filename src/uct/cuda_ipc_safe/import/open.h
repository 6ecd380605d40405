/* SPDX-License-Identifier: BSD-3-Clause
 * From imports and their handles to mappings, by calling the driver. It never
 * waits for a peer. Any application thread may call it, without the lock.
 */

#ifndef CIS_OPEN_H
#define CIS_OPEN_H

#include "mapping.h"

/* What it takes to map one region. Its holder ends it with cis_source_end. */
typedef struct {
    cis_import_t *import; /* A reference, or NULL. */
    cis_handle_t handle;
    cis_mapping_t *mapping; /* A key reference, or NULL. */
} cis_source_t;

/* Gives each source a mapping on ctx's device, in order, unless its import is
 * no longer valid. After a failure the earlier ones keep theirs. CIS_NOT_YET
 * means that an old mapping has yet to close, after waiting within *patience.
 */
cis_reason_t cis_open(const cis_key_t *key, cis_source_t *sources,
                      unsigned count, cis_ctx_t *ctx, double *patience,
                      bool may_fall_back);

/* With the lock held. */
void cis_source_end(cis_source_t *source);

#endif
