/* SPDX-License-Identifier: BSD-3-Clause
 * UCX's khash, from a 64-bit number to a pointer that is not NULL. A zeroed
 * table is empty. The caller provides the locking.
 */
#ifndef CIS_TABLE_H
#define CIS_TABLE_H

#include <ucs/datastruct/khash.h>

#include <stdbool.h>
#include <stdint.h>

KHASH_TYPE(cis, uint64_t, void *)
typedef khash_t(cis) cis_table_t;

/* NULL if it is not there. */
void *cis_table_get(const cis_table_t *table, uint64_t key);

/* Fails only for a new key, when memory is short. */
bool cis_table_set(cis_table_t *table, uint64_t key, void *value);

void cis_table_remove(cis_table_t *table, uint64_t key);

/* For a value that heads a chain, whose items each begin with a pointer to the
 * next: takes one item out. */
void cis_table_unchain(cis_table_t *table, uint64_t key, void *item);

/* Empties it, and gives back its memory. */
void cis_table_clear(cis_table_t *table);

#endif
