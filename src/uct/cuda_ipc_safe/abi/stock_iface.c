/* SPDX-License-Identifier: BSD-3-Clause
 * Makes stock cuda_ipc step aside, peer by peer. */
#include "stock_iface.h"
#include "adapter.h"
#include "run.h"

#include <pthread.h>

#define MAGIC 0x41534943U /* "CISA" */

/* UCP has five bits for its length. Every release keeps the members up to
 * reach.version where they are. */
typedef struct {
    uint64_t node;
    uint8_t stock_flags; /* Stock sends them only if one is set. */
    uint32_t magic;
    cis_reach_t reach;
} UCS_S_PACKED marked_address_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(pairs); /* Under the lock. */

/* Written once, under the lock, before the hook that calls each is in place. */
static __typeof__(((uct_tl_t *)NULL)->iface_open) stock_open;
static uct_iface_query_func_t stock_query;
static uct_iface_get_device_address_func_t stock_get_address;

/* Whether the transport by which kernels drive a network card has a domain. */
static bool has_kernel_network(void)
{
    uct_component_attr_t attr = {
        .field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};
    uct_component_h component;
    const uct_tl_t *tl;

    ucs_list_for_each (component, CIS_ABI_IMPORTED(uct_components_list), list) {
        ucs_list_for_each (tl, &component->tl_list, list) {
            if (strcmp(tl->name, "rc_gda") == 0) {
                return uct_component_query(component, &attr) != UCS_OK ||
                       attr.md_resource_count > 0;
            }
        }
    }

    return false;
}

/* From 1.22 UCP sorts the device API's transports into those that need a local
 * key and those that do not, and a peer needs a lane of every one in either
 * group. So ours joins the first, and leaves the second to stock. If a network
 * is in the first, ours takes stock's place, and the network serves its peers.
 */
static cis_device_roles_t choose_roles(void)
{
    const uint64_t ep   = cis_abi_series->device_ep_flag;
    const uint64_t lkey = cis_abi_series->device_lkey_flag;

    if (cis_run_asks(CIS_RUN_KEEP_STOCK)) {
        return (cis_device_roles_t){0};
    }

    return (lkey != 0 && has_kernel_network())
               ? (cis_device_roles_t){.our_flags = ep, .stock_forgoes = ep}
               : (cis_device_roles_t){.our_flags = ep | lkey};
}

void cis_stock_pair_begin(cis_stock_pair_t *pair, uct_worker_h worker,
                          cis_reach_t reach)
{
    *pair = (cis_stock_pair_t){
        .worker = worker, .reach = reach, .roles = choose_roles()};
    pthread_mutex_lock(&lock);
    ucs_list_add_head(&pairs, &pair->link);
    pthread_mutex_unlock(&lock);
}

void cis_stock_pair_end(cis_stock_pair_t *pair)
{
    pthread_mutex_lock(&lock);
    ucs_list_del(&pair->link);
    pthread_mutex_unlock(&lock);
}

/* A copy, which is zeroed once our iface has closed. */
static cis_stock_pair_t pair_of(uct_iface_h stock)
{
    cis_stock_pair_t found = {0};
    const cis_stock_pair_t *pair;

    pthread_mutex_lock(&lock);
    ucs_list_for_each (pair, &pairs, link) {
        if (pair->stock == stock) {
            found = *pair;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static ucs_status_t get_marked_address(uct_iface_h stock,
                                       uct_device_addr_t *packed)
{
    const cis_stock_pair_t pair = pair_of(stock);

    *(marked_address_t *)packed = (marked_address_t){
        .magic = (pair.stock != NULL) ? MAGIC : 0, .reach = pair.reach};
    return stock_get_address(stock, packed);
}

static ucs_status_t query(uct_iface_h stock, uct_iface_attr_t *attr)
{
    ucs_status_t status = stock_query(stock, attr);

    attr->device_addr_len = sizeof(marked_address_t);
    attr->cap.flags &= ~pair_of(stock).roles.stock_forgoes;
    return status;
}

/* Where UCX tells no length, the magic is read from the bytes that follow an
 * unmarked address in UCP's: the transport's checksum and attributes. */
static bool is_marked(const cis_abi_address_t *address)
{
    const marked_address_t *theirs = address->device;

    return theirs != NULL && address->device_length >= sizeof(*theirs) &&
           theirs->magic == MAGIC;
}

/* Once for a process, which a job of many peers would otherwise flood. */
static void say_of_a_peer(const char *what)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;

    if (getenv(CIS_RUN_VARIABLE) != NULL && !atomic_flag_test_and_set(&said)) {
        fprintf(stderr, "cuda_ipc_safe is not used with a peer %s\n", what);
    }
}

void cis_stock_note_other_release(void)
{
    say_of_a_peer("of another release: stock cuda_ipc serves that peer, but "
                  "one of 0.1.0 only if it is run with --keep-stock");
}

/* The last test is that of cis_iface_why_unreachable. */
bool cis_stock_iface_steps_aside(uct_iface_h stock,
                                 const cis_abi_address_t *address)
{
    const marked_address_t *theirs = address->device;
    marked_address_t mine;

    if (get_marked_address(stock, (uct_device_addr_t *)&mine) != UCS_OK ||
        mine.magic != MAGIC) {
        return false;
    }

    if (!is_marked(address)) {
        say_of_a_peer("that lacks it: stock cuda_ipc serves that peer");
        return false;
    }

    return theirs->reach.version == mine.reach.version &&
           theirs->reach.process != mine.reach.process &&
           (theirs->node == mine.node ||
            (mine.reach.fabric != 0 &&
             theirs->reach.fabric == mine.reach.fabric));
}

/* With the lock held. */
static void join(cis_stock_pair_t *pair, uct_iface_h stock)
{
    if (stock_query == NULL) {
        stock_query       = stock->ops.iface_query;
        stock_get_address = stock->ops.iface_get_device_address;
    }

    pair->stock                         = stock;
    stock->ops.iface_query              = query;
    stock->ops.iface_get_device_address = get_marked_address;
    cis_abi_series->filter_reachable(stock);
}

static ucs_status_t open_stock(uct_md_h md, uct_worker_h worker,
                               const uct_iface_params_t *params,
                               const uct_iface_config_t *config,
                               uct_iface_h *iface_p)
{
    ucs_status_t status = stock_open(md, worker, params, config, iface_p);
    cis_stock_pair_t *pair;

    if (status != UCS_OK) {
        return status;
    }

    pthread_mutex_lock(&lock);
    ucs_list_for_each (pair, &pairs, link) {
        if (pair->worker == worker && pair->stock == NULL) {
            join(pair, *iface_p);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return UCS_OK;
}

void cis_stock_iface_watch(uct_component_h stock)
{
    uct_tl_t *tl = ucs_list_head(&stock->tl_list, uct_tl_t, list);

    pthread_mutex_lock(&lock);
    if (stock_open == NULL) {
        stock_open = tl->iface_open;
        __atomic_store_n(&tl->iface_open, open_stock, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
}
