/* SPDX-License-Identifier: BSD-3-Clause
 * The one instance of khash's code.
 */
#include "table.h"

/* NOLINTNEXTLINE: UCX's code. */
KHASH_IMPL(cis, uint64_t, void *, 1, kh_int64_hash_func, kh_int64_hash_equal)

void *cis_table_get(const cis_table_t *table, uint64_t key)
{
    khiter_t at = kh_get(cis, table, key);

    return (at == kh_end(table)) ? NULL : kh_value(table, at);
}

bool cis_table_set(cis_table_t *table, uint64_t key, void *value)
{
    khiter_t at = kh_get(cis, table, key);
    int result  = UCS_KH_PUT_KEY_PRESENT;

    if (at == kh_end(table)) {
        at = kh_put(cis, table, key, &result);
    }

    if (result != UCS_KH_PUT_FAILED) {
        kh_value(table, at) = value;
    } else if (kh_size(table) == 0) {
        cis_table_clear(table); /* It may have got part of the memory. */
    }

    return result != UCS_KH_PUT_FAILED;
}

void cis_table_remove(cis_table_t *table, uint64_t key)
{
    kh_del(cis, table, kh_get(cis, table, key));
}

void cis_table_unchain(cis_table_t *table, uint64_t key, void *item)
{
    khiter_t at = kh_get(cis, table, key);
    void **link = &kh_value(table, at);

    while (*link != item) {
        link = *link;
    }

    memcpy((void *)link, item, sizeof(*link));
    if (kh_value(table, at) == NULL) {
        kh_del(cis, table, at);
    }
}

void cis_table_clear(cis_table_t *table)
{
    kh_destroy_inplace(cis, table);
    kh_init_inplace(cis, table);
}
