/* SPDX-License-Identifier: BSD-3-Clause
 * What the importer remembers of refused opens, so that a lasting refusal is
 * not paid for with every message, and a passing one still heals.
 *
 * It keeps count for each buffer, and for each route: one peer's memory of one
 * kind on one GPU, seen from one device. The table has a fixed size, and may
 * forget. Call everything with the lock held.
 */

#ifndef CIS_REFUSAL_H
#define CIS_REFUSAL_H

#include "base/wire.h"

/* CIS_USABLE if the key is worth a try, or else why it was refused last. */
cis_reason_t cis_refusal_recall(const cis_key_t *key, int device);

/* For a key that cannot be tried yet: why its route is closed for good, or else
 * CIS_NOT_YET. */
cis_reason_t cis_refusal_of_route(const cis_key_t *key, int device);

/* The outcome of a try. */
void cis_refusal_note(const cis_key_t *key, int device, cis_reason_t reason);

/* Whether an open on the key's route may evict others; and forbidding that for
 * the next ten seconds. */
bool cis_refusal_may_evict(const cis_key_t *key, int device);
void cis_refusal_stop_evicting(const cis_key_t *key, int device);

#endif
