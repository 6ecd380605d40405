/* SPDX-License-Identifier: BSD-3-Clause
 * Stock registers memory only to pack a key, and only until it is freed. */
#include "stock_md.h"
#include "base/fork.h"
#include "base/ranges.h"
#include "series.h"

#include <ucs/sys/math.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uct_md_h md;
    void *address;
    size_t length;

    /* Under the lock. While stock has a registration, `packed` is in the set,
     * and covers the first byte of each of its keys. */
    uct_mem_h stocks;
    cis_range_t packed;
    unsigned packers; /* Threads that use `stocks` outside the lock. */
} registration_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static cis_ranges_t packed_ranges;

/* Written once, under the lock. Later series only add to the table's end. */
static const uct_md_ops_t *stock_ops;
static union {
    uct_md_ops_t ops;
    void *slots[16];
} guarded;

static ucs_status_t mem_reg(uct_md_h md, void *address, size_t length,
                            const uct_md_mem_reg_params_t *params,
                            uct_mem_h *memh_p)
{
    registration_t *registration = malloc(sizeof(*registration));

    if (registration == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *registration =
        (registration_t){.md = md, .address = address, .length = length};
    *memh_p = registration;
    return UCS_OK;
}

/* With the lock held. The caller gives the result to release(). */
static uct_mem_h take_stocks(registration_t *registration)
{
    uct_mem_h stocks = registration->stocks;

    if (stocks != NULL) {
        cis_ranges_remove(&packed_ranges, &registration->packed);
        registration->stocks = NULL;
    }
    return stocks;
}

/* Without the lock, since stock may free device memory of its own. */
static void release(uct_md_h md, uct_mem_h stocks)
{
    const uct_md_mem_dereg_params_t params = {
        .field_mask = UCT_MD_MEM_DEREG_FIELD_MEMH, .memh = stocks};

    if (stocks != NULL) {
        stock_ops->mem_dereg(md, &params);
    }
}

/* Stock invalidates nothing, so there is nothing to wait for. */
static ucs_status_t mem_dereg(uct_md_h md,
                              const uct_md_mem_dereg_params_t *params)
{
    uct_mem_h stocks;

    pthread_mutex_lock(&lock);
    stocks = take_stocks(params->memh);
    pthread_mutex_unlock(&lock);
    release(md, stocks);
    free(params->memh);

    if ((params->field_mask & UCT_MD_MEM_DEREG_FIELD_FLAGS) &&
        (params->flags & UCT_MD_MEM_DEREG_FLAG_INVALIDATE) &&
        --params->comp->count == 0) {
        params->comp->func(params->comp);
    }
    return UCS_OK;
}

/* With the lock held. NULL if stock refuses. */
static uct_mem_h register_for(registration_t *registration, uint64_t address)
{
    static const uint64_t no_params[8];
    uint64_t start = address, end = address + 1;

    if (registration->stocks != NULL) {
        start = ucs_min(start, registration->packed.start);
        end   = ucs_max(end, registration->packed.end);
        cis_ranges_remove(&packed_ranges, &registration->packed);
    } else if (stock_ops->mem_reg(registration->md, registration->address,
                                  registration->length, (const void *)no_params,
                                  &registration->stocks) != UCS_OK) {
        return NULL;
    }

    cis_ranges_add(&packed_ranges, &registration->packed, start, end);
    return registration->stocks;
}

/* A stock peer finds a key of zeros unreachable, and takes another route. */
static ucs_status_t mkey_pack(uct_md_h md, uct_mem_h memh, void *address,
                              size_t length,
                              const uct_md_mkey_pack_params_t *params,
                              void *packed)
{
    registration_t *registration = memh;
    uct_md_attr_t attr;
    uct_mem_h stocks;

    pthread_mutex_lock(&lock);
    stocks = register_for(registration, (uintptr_t)address);
    ++registration->packers;
    pthread_mutex_unlock(&lock);

    if ((stocks == NULL || stock_ops->mkey_pack(md, stocks, address, length,
                                                params, packed) != UCS_OK) &&
        uct_md_query(md, &attr) == UCS_OK) {
        memset(packed, 0, attr.rkey_packed_size);
    }

    pthread_mutex_lock(&lock);
    --registration->packers;
    pthread_mutex_unlock(&lock);
    return UCS_OK;
}

/* Returns false if no registration has all of its keys in that range. */
static bool release_one_within(uint64_t start, uint64_t end)
{
    uct_mem_h stocks = NULL;
    uct_md_h md      = NULL;

    pthread_mutex_lock(&lock);
    cis_ranges_for_each (range, &packed_ranges, start, end) {
        registration_t *registration =
            ucs_container_of(range, registration_t, packed);

        if (range->start >= start && range->end <= end &&
            registration->packers == 0) {
            md     = registration->md;
            stocks = take_stocks(registration);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    release(md, stocks);
    return stocks != NULL;
}

void cis_stock_md_before_free(uint64_t address, size_t size)
{
    while (!cis_is_forked() && release_one_within(address, address + size)) {
    }
}

void cis_stock_md_guard(uct_md_h stock)
{
    pthread_mutex_lock(&lock);
    if (stock_ops == NULL) {
        stock_ops = stock->ops;
        memcpy(&guarded, stock_ops,
               ucs_min(cis_abi_series->md_ops_size, sizeof(guarded)));
        guarded.ops.mem_reg   = mem_reg;
        guarded.ops.mem_dereg = mem_dereg;
        guarded.ops.mkey_pack = mkey_pack;
    }
    pthread_mutex_unlock(&lock);
    stock->ops = &guarded.ops;
}
