/* SPDX-License-Identifier: BSD-3-Clause
 * Looking for memory that went without a word from UCM. Call it with the lock
 * held.
 */
#ifndef CIS_CHECK_H
#define CIS_CHECK_H

/* The most live chunks that one call asks the driver about. */
#define CIS_CHECK_BUDGET 1024

/* Goes on through the exports that others have mapped, from where it stopped,
 * and ends those whose memory is gone. */
void cis_exports_check_unlocking(void);

#endif
