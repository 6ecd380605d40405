/* SPDX-License-Identifier: BSD-3-Clause
 * The calls to cuMemUnmap that may still be in the driver.
 *
 * UCM reports such a call when it begins, and it can then wait long for a
 * kernel. Meanwhile the driver still shows the chunks, and a peer or a pack of
 * their arena may have one exported for the first time. No report says that the
 * call has returned, but that thread's next one does, and so does a new chunk
 * at its addresses.
 *
 * Call these with the lock held.
 */

#ifndef CIS_UNMAPS_H
#define CIS_UNMAPS_H

#include <pthread.h>
#include <stdint.h>

/* The calling thread is about to unmap the range. */
void cis_unmaps_add(uint64_t start, uint64_t end);

/* The range has been mapped. */
void cis_unmaps_forget(uint64_t start, uint64_t end);

/* Grows whenever a call is taken to have returned. */
uint64_t cis_unmaps_ended(void);

/* The thread that may be unmapping some of the range, or NULL. */
const pthread_t *cis_unmaps_find(uint64_t start, uint64_t end);

#endif
