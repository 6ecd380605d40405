/* SPDX-License-Identifier: BSD-3-Clause
 * This process's table of chunks; see base/chunk_table.h.
 *
 * It is made for the first key that needs it, on that key's GPU, and stays
 * until the last domain closes. Any thread may call these, without the lock.
 */
#ifndef CIS_EXPORT_CHUNKS_H
#define CIS_EXPORT_CHUNKS_H

#include "base/wire.h"

/* Brings the table up to date, and has the key name it. False leaves the key as
 * it was. */
bool cis_chunks_list_for(cis_key_t *key);

/* Brings it up to date, if there is one. */
void cis_chunks_list_again(void);

/* Once the reaper has stopped. */
void cis_chunks_destroy(void);

#endif
