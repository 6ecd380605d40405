/* SPDX-License-Identifier: BSD-3-Clause
 * Whether UCP's device API is ours to serve. */
#include "device_lane.h"
#include "adapter.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned stock_domains; /* Under the lock. */

/* Written once, before the hook that calls each is in place. */
static __typeof__(((uct_component_h)NULL)->md_open) stock_open;
static void (*stock_close)(uct_md_h md);

static void close_stock(uct_md_h md)
{
    pthread_mutex_lock(&lock);
    stock_domains -= stock_domains > 0; /* It may be older than we are. */
    pthread_mutex_unlock(&lock);
    stock_close(md);
}

static ucs_status_t open_stock(uct_component_h component, const char *name,
                               const uct_md_config_t *config, uct_md_h *md_p)
{
    ucs_status_t status = stock_open(component, name, config, md_p);

    if (status != UCS_OK) {
        return status;
    }

    pthread_mutex_lock(&lock);
    ++stock_domains;
    if (stock_close == NULL) {
        stock_close = (*md_p)->ops->close;
        __atomic_store_n(&(*md_p)->ops->close, close_stock, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
    return UCS_OK;
}

void cis_device_lane_watch_stock(void)
{
    uct_component_h stock = cis_abi_find_component("cuda_ipc");

    pthread_mutex_lock(&lock);
    if (stock != NULL && stock_open == NULL &&
        cis_abi_series->device_ep_flag != 0) {
        stock_open = stock->md_open;
        __atomic_store_n(&stock->md_open, open_stock, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
}

bool cis_device_lane_is_ours(void)
{
    bool is_ours;

    pthread_mutex_lock(&lock);
    is_ours = stock_domains == 0;
    pthread_mutex_unlock(&lock);
    return is_ours;
}
