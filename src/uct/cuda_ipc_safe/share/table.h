/* SPDX-License-Identifier: BSD-3-Clause
 * A hash table from 64-bit numbers to pointers. The caller provides the
 * locking. A zeroed table is empty.
 */
#ifndef CIS_TABLE_H
#define CIS_TABLE_H

#include <ucs/datastruct/khash.h>

#include <stdbool.h>
#include <stdint.h>

/* NOLINTNEXTLINE: khash's own code */
KHASH_MAP_INIT_INT64(cis_table, void *)

typedef khash_t(cis_table) cis_table_t;

static inline void *cis_table_get(const cis_table_t *table, uint64_t key)
{
    khiter_t slot = kh_get(cis_table, table, key);

    return (slot == kh_end(table)) ? NULL : kh_value(table, slot);
}

/* Cannot fail if the key is there already. */
static inline bool cis_table_set(cis_table_t *table, uint64_t key, void *value)
{
    khiter_t slot = kh_get(cis_table, table, key);
    int outcome   = 0;

    if (slot == kh_end(table)) {
        slot = kh_put(cis_table, table, key, &outcome);
    }

    if (outcome >= 0) {
        kh_value(table, slot) = value;
    }

    return outcome >= 0;
}

static inline void cis_table_remove(cis_table_t *table, uint64_t key)
{
    kh_del(cis_table, table, kh_get(cis_table, table, key));
}

static inline void cis_table_free(cis_table_t *table)
{
    kh_destroy_inplace(cis_table, table);
    memset(table, 0, sizeof(*table));
}

#endif
