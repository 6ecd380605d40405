/* SPDX-License-Identifier: BSD-3-Clause
 * Sets up UCT, where the transport's work can be seen without UCP's.
 */
#include "link.h"

#include "abi/layout.h"
#include "tools/measure/pair.h"

#include <stdlib.h>
#include <string.h>

static void open_md(link_t *link, const char *name)
{
    uct_component_h *components;
    uct_md_config_t *config;
    unsigned count;

    CIS_UCX(uct_query_components(&components, &count));
    for (unsigned i = 0; i < count; ++i) {
        uct_component_attr_t attr = {
            .field_mask = UCT_COMPONENT_ATTR_FIELD_NAME |
                          UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT};

        /* Asking for the resources of the others would start their drivers. */
        if (strcmp(components[i]->name, name) == 0) {
            CIS_UCX(uct_component_query(components[i], &attr));
            link->component = attr.md_resource_count ? components[i] : NULL;
        }
    }
    uct_release_component_list(components);
    if (link->component == NULL) {
        cis_fail("UCX has no memory domain %s", name);
    }

    CIS_UCX(uct_md_config_read(link->component, NULL, NULL, &config));
    CIS_UCX(uct_md_open(link->component, name, config, &link->md));
    uct_config_release(config);
}

static void open_iface(link_t *link, const char *transport)
{
    const uct_iface_params_t params = {
        .field_mask =
            UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE,
        .open_mode   = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {.tl_name = transport, .dev_name = "cuda"}};
    uct_iface_config_t *config;

    CIS_UCX(
        ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &link->async));
    CIS_UCX(
        uct_worker_create(link->async, UCS_THREAD_MODE_SINGLE, &link->worker));
    CIS_UCX(uct_md_iface_config_read(link->md, transport, NULL, NULL, &config));
    CIS_UCX(
        uct_iface_open(link->md, link->worker, &params, config, &link->iface));
    uct_config_release(config);
    uct_iface_progress_enable(link->iface,
                              UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

static void connect_ifaces(link_t *link)
{
    struct {
        char device[256];
        char iface[256];
    } mine = {0}, *theirs;

    CIS_UCX(uct_iface_get_device_address(link->iface, (void *)mine.device));
    CIS_UCX(uct_iface_get_address(link->iface, (void *)mine.iface));
    theirs = cis_pair_swap(&mine, sizeof(mine));

    if (cis_pair_rank == 0) {
        const uct_ep_params_t params = {.field_mask =
                                            UCT_EP_PARAM_FIELD_IFACE |
                                            UCT_EP_PARAM_FIELD_DEV_ADDR |
                                            UCT_EP_PARAM_FIELD_IFACE_ADDR,
                                        .iface      = link->iface,
                                        .dev_addr   = (void *)theirs->device,
                                        .iface_addr = (void *)theirs->iface};

        CIS_UCX(uct_ep_create(&params, &link->ep));
    }
    free(theirs);
}

void link_pack(link_t *link, size_t allocation)
{
    static const uct_md_mkey_pack_params_t params;
    const cis_side_t *own = &link->area->own;

    CIS_UCX(uct_md_mkey_pack_v2(
        link->md, link->memory[allocation], (void *)own->bases[allocation],
        own->allocation_size, &params, &link->packed[allocation]));
}

static void send_keys(link_t *link)
{
    const cis_side_t *own = &link->area->own;

    link->memory = cis_calloc(own->allocations, sizeof(uct_mem_h));
    link->packed = cis_calloc(own->allocations, sizeof(*link->packed));
    for (size_t i = 0; i < own->allocations; ++i) {
        CIS_UCX(uct_md_mem_reg(link->md, (void *)own->bases[i],
                               own->allocation_size, UCT_MD_MEM_ACCESS_RMA,
                               &link->memory[i]));
        link_pack(link, i);
    }
    free(cis_pair_swap(link->packed, own->allocations * sizeof(*link->packed)));
}

static void receive_keys(link_t *link)
{
    size_t count = link->area->peer.allocations;

    link->packed = cis_pair_swap("", 0);
    link->keys   = cis_calloc(count, sizeof(*link->keys));
    for (size_t i = 0; i < count; ++i) {
        CIS_UCX(
            uct_rkey_unpack(link->component, &link->packed[i], &link->keys[i]));
    }
}

void link_open(link_t *link, const char *transport, const cis_area_t *area)
{
    *link = (link_t){.area = area};
    open_md(link,
            strcmp(transport, "cuda_safe") == 0 ? "cuda_ipc_safe" : transport);
    open_iface(link, transport);
    connect_ifaces(link);
    if (cis_pair_rank == 0) {
        receive_keys(link);
    } else {
        send_keys(link);
    }
}

void link_release_keys(link_t *link)
{
    for (size_t i = 0; link->keys && i < link->area->peer.allocations; ++i) {
        CIS_UCX(uct_rkey_release(link->component, &link->keys[i]));
    }
    free(link->keys);
    link->keys = NULL;
}

void link_close(link_t *link)
{
    link_release_keys(link);
    if (link->ep != NULL) {
        uct_ep_destroy(link->ep);
    }
    cis_pair_barrier();

    for (size_t i = 0; link->memory && i < link->area->own.allocations; ++i) {
        CIS_UCX(uct_md_mem_dereg(link->md, link->memory[i]));
    }
    uct_iface_close(link->iface);
    uct_worker_destroy(link->worker);
    ucs_async_context_destroy(link->async);
    uct_md_close(link->md);
    free(link->memory);
    free(link->packed);
}
