/* SPDX-License-Identifier: BSD-3-Clause
 * A hash table of entries that are embedded in their owners.
 *
 * Keys must be random or counted, since their low bits pick the bucket, and
 * may repeat. Unlike UCX's khash it finds an entry in a few instructions, and
 * adding one cannot fail. The caller provides the locking.
 */
#ifndef CIS_TABLE_H
#define CIS_TABLE_H

#include <stddef.h>
#include <stdint.h>

typedef struct cis_entry {
    uint64_t key;
    struct cis_entry *next;
} cis_entry_t;

typedef struct {
    cis_entry_t **buckets;
    uint64_t mask;
    size_t count;
    cis_entry_t *only_bucket; /* Serves until there is memory for more. */
} cis_table_t;

#define CIS_TABLE_INIT(table) {.buckets = &(table).only_bucket}

/* The first entry with the key, from entry onwards, or NULL. */
static inline cis_entry_t *cis_entry_seek(cis_entry_t *entry, uint64_t key)
{
    while ((entry != NULL) && (entry->key != key)) {
        entry = entry->next;
    }

    return entry;
}

static inline cis_entry_t *cis_table_find(const cis_table_t *table,
                                          uint64_t key)
{
    return cis_entry_seek(table->buckets[key & table->mask], key);
}

void cis_table_add(cis_table_t *table, cis_entry_t *entry, uint64_t key);
void cis_table_remove(cis_table_t *table, cis_entry_t *entry);

/* Gives back the memory of an empty table, which stays usable. */
void cis_table_free(cis_table_t *table);

#endif
