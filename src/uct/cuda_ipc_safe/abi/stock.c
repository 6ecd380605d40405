/* SPDX-License-Identifier: BSD-3-Clause
 * Takes the place of stock cuda_ipc. */
#include "stock.h"
#include "adapter.h"
#include "run.h"
#include "setting.h"
#include "stock_iface.h"
#include "stock_md.h"

#include <pthread.h>

#define STOCK "cuda_ipc"

typedef struct {
    const char *ours;
    const char *stocks;
    const char *built_in; /* Our own default, once the table has been seen. */
    char adopted[64];
} shared_setting_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Under the lock. The others tune queues that we do not have. */
static shared_setting_t shared_settings[] = {
    {.ours = "CACHE", .stocks = "CUDA_IPC_CACHE"},
    {.ours = "CACHE_MAX_REGIONS", .stocks = "CUDA_IPC_CACHE_MAX_REGIONS"},
    {.ours = "CACHE_MAX_SIZE", .stocks = "CUDA_IPC_CACHE_MAX_SIZE"},
    {.ours = "ENABLE_MNNVL", .stocks = "CUDA_IPC_ENABLE_MNNVL"},
    {.ours = "ENABLE_GET_ZCOPY", .stocks = "CUDA_IPC_ENABLE_GET_ZCOPY"},
    {.ours = "BW", .stocks = "CUDA_IPC_BW"},
    {.ours = "LATENCY", .stocks = "CUDA_IPC_LAT"},
    {.ours = "OVERHEAD", .stocks = "CUDA_IPC_OVERHEAD"},
};

/* Written once, under the lock, before the hook that calls it is in place. */
static __typeof__(((uct_component_h)NULL)->md_open) stock_open;

static _Thread_local uct_md_h just_opened;

/* Writes only what has changed, since other threads may be reading the table.
 */
static void adopt(shared_setting_t *shared, ucs_config_field_t *entry)
{
    char *value = cis_setting_read(shared->stocks);
    const char *wanted;
    double parsed;

    pthread_mutex_lock(&lock);
    if (shared->built_in == NULL) {
        shared->built_in = entry->dfl_value;
    }

    /* A wrong value is for stock to refuse. None of these parsers has an arg.
     */
    wanted = shared->built_in;
    if (value != NULL && strlen(value) < sizeof(shared->adopted) &&
        entry->parser.read(value, &parsed, NULL)) {
        if (strcmp(shared->adopted, value) != 0) {
            snprintf(shared->adopted, sizeof(shared->adopted), "%s", value);
        }
        wanted = shared->adopted;
    }

    if (entry->dfl_value != wanted) {
        entry->dfl_value = wanted;
    }
    pthread_mutex_unlock(&lock);
    free(value);
}

void cis_stock_adopt_settings(ucs_config_field_t *table)
{
    for (; table->name != NULL; table = cis_abi_next_setting(table)) {
        for (size_t i = 0;
             i < sizeof(shared_settings) / sizeof(shared_settings[0]); ++i) {
            if (strcmp(table->name, shared_settings[i].ours) == 0) {
                adopt(&shared_settings[i], table);
            }
        }
    }
}

static ucs_status_t open_stock(uct_component_h component, const char *name,
                               const uct_md_config_t *config, uct_md_h *md_p)
{
    ucs_status_t status = stock_open(component, name, config, md_p);

    if (status == UCS_OK && just_opened != NULL) {
        cis_stock_md_guard(*md_p);
    }
    just_opened = NULL;
    return status;
}

void cis_stock_step_aside_for(uct_md_h md)
{
    uct_component_h stock = cis_abi_find_component(STOCK);

    just_opened = NULL;
    if (md == NULL || cis_run_asks(CIS_RUN_KEEP_STOCK) || stock == NULL ||
        ucs_list_is_empty(&stock->tl_list)) {
        return;
    }

    just_opened = md;
    cis_stock_iface_watch(stock);
    pthread_mutex_lock(&lock);
    if (stock_open == NULL) {
        stock_open = stock->md_open;
        __atomic_store_n(&stock->md_open, open_stock, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
}

void cis_stock_forget(uct_md_h md)
{
    if (just_opened == md) {
        just_opened = NULL;
    }
}

/* A process without a GPU has no IPC by any transport, and needs no warning. */
void cis_stock_carry_on(const char *why)
{
    uct_component_h stock     = cis_abi_find_component(STOCK);
    uct_component_attr_t attr = {
        .field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};

    if (cis_run_asks(CIS_RUN_REQUIRE) ||
        (getenv(CIS_RUN_VARIABLE) != NULL && stock != NULL &&
         uct_component_query(stock, &attr) == UCS_OK &&
         attr.md_resource_count > 0)) {
        cis_run_stay_out(why);
    }
}
