/* SPDX-License-Identifier: BSD-3-Clause
 * A hash table of entries that are embedded in their owners.
 */
#include "base/table.h"

#include <stdlib.h>

#define CIS_TABLE_FIRST_SIZE 64

static void insert(cis_table_t *table, cis_entry_t *entry)
{
    cis_entry_t **bucket = &table->buckets[entry->key & table->mask];

    entry->next = *bucket;
    *bucket     = entry;
}

/* Without memory the chains just get longer. */
static void grow(cis_table_t *table)
{
    size_t old_size   = table->mask + 1;
    size_t size       = (old_size == 1) ? CIS_TABLE_FIRST_SIZE : 2 * old_size;
    cis_entry_t **old = table->buckets;
    cis_entry_t **buckets = (cis_entry_t **)calloc(size, sizeof(*buckets));

    if (buckets == NULL) {
        return;
    }

    table->buckets = buckets;
    table->mask    = size - 1;
    for (size_t i = 0; i < old_size; ++i) {
        while (old[i] != NULL) {
            cis_entry_t *entry = old[i];

            old[i] = entry->next;
            insert(table, entry);
        }
    }

    if (old_size > 1) {
        free((void *)old);
    }
}

void cis_table_add(cis_table_t *table, cis_entry_t *entry, uint64_t key)
{
    if (++table->count > (table->mask / 2)) {
        grow(table);
    }

    entry->key = key;
    insert(table, entry);
}

void cis_table_remove(cis_table_t *table, cis_entry_t *entry)
{
    cis_entry_t **link = &table->buckets[entry->key & table->mask];

    while (*link != entry) {
        link = &(*link)->next;
    }

    *link = entry->next;
    --table->count;
}

void cis_table_free(cis_table_t *table)
{
    if (table->mask > 0) {
        free((void *)table->buckets);
    }

    *table = (cis_table_t)CIS_TABLE_INIT(*table);
}
