/* SPDX-License-Identifier: BSD-3-Clause
 * Put, get and tag messages through UCP's public interface.
 */
#include "lane.h"

#include "pair.h"

#include <stdlib.h>

ucp_context_h lane_context_create(void)
{
    const ucp_params_t params = {.field_mask =
                                     UCP_PARAM_FIELD_FEATURES |
                                     UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                                 .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA,
                                 .mt_workers_shared = 1};
    ucp_context_h context;

    UCX(ucp_init(&params, NULL, &context));
    return context;
}

static void on_sent(void *request, ucs_status_t status, void *user_data)
{
    lane_t *lane = user_data;

    check_ucx(status, "a request");
    --lane->outstanding;
    ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status,
                        const ucp_tag_recv_info_t *info, void *user_data)
{
    on_sent(request, status, user_data);
}

static ucp_request_param_t request_params(lane_t *lane)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send      = on_sent,
                                 .user_data    = lane};
}

static void track(lane_t *lane, ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        ++lane->outstanding;
    } else {
        check_ucx(UCS_PTR_STATUS(request), "posting");
    }
}

static void wait_for_all(lane_t *lane)
{
    while (lane->outstanding > 0) {
        ucp_worker_progress(lane->worker);
    }
}

static void flush(lane_t *lane)
{
    ucp_request_param_t params = request_params(lane);

    track(lane, ucp_ep_flush_nbx(lane->ep, &params));
    wait_for_all(lane);
}

static void serve(void *worker)
{
    ucp_worker_progress(worker);
}

static void connect_workers(lane_t *lane)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    void *address;

    UCX(ucp_worker_query(lane->worker, &attr));
    address        = pair_swap(attr.address, attr.address_length);
    params.address = address;
    UCX(ucp_ep_create(lane->worker, &params, &lane->ep));
    ucp_worker_release_address(lane->worker, attr.address);
    free(address);

    flush(lane);
    pair_barrier_with(serve, lane->worker);
}

static void map_memory(lane_t *lane)
{
    const side_t *own = &lane->area->own;

    lane->memory = checked_calloc(own->allocations, sizeof(ucp_mem_h));
    for (size_t i = 0; i < own->allocations; ++i) {
        const ucp_mem_map_params_t params = {
            .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                          UCP_MEM_MAP_PARAM_FIELD_LENGTH,
            .address    = (void *)own->bases[i],
            .length     = own->allocation_size};

        UCX(ucp_mem_map(lane->context, &params, &lane->memory[i]));
    }
}

static void send_keys(const lane_t *lane)
{
    for (size_t i = 0; i < lane->area->own.allocations; ++i) {
        void *packed;
        size_t size;

        UCX(ucp_rkey_pack(lane->context, lane->memory[i], &packed, &size));
        free(pair_swap(packed, size));
        ucp_rkey_buffer_release(packed);
    }
}

static void receive_keys(lane_t *lane)
{
    size_t count = lane->area->peer.allocations;

    lane->keys = checked_calloc(count, sizeof(ucp_rkey_h));
    for (size_t i = 0; i < count; ++i) {
        void *packed = pair_swap("", 0);

        UCX(ucp_ep_rkey_unpack(lane->ep, packed, &lane->keys[i]));
        free(packed);
    }
}

void lane_open(lane_t *lane, ucp_context_h context, const area_t *area)
{
    const ucp_worker_params_t params = {
        .field_mask  = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = UCS_THREAD_MODE_SERIALIZED};

    *lane = (lane_t){.context = context, .area = area};
    UCX(ucp_worker_create(context, &params, &lane->worker));
    connect_workers(lane);

    if (!workload_is_tag(area->workload)) {
        map_memory(lane);
        if (pair_rank == 0) {
            receive_keys(lane);
        } else {
            send_keys(lane);
        }
    }
}

void lane_close(lane_t *lane)
{
    ucp_request_param_t params = request_params(lane);

    for (size_t i = 0; lane->keys && i < lane->area->peer.allocations; ++i) {
        ucp_rkey_destroy(lane->keys[i]);
    }
    track(lane, ucp_ep_close_nbx(lane->ep, &params));
    wait_for_all(lane);
    pair_barrier_with(serve, lane->worker);

    for (size_t i = 0; lane->memory && i < lane->area->own.allocations; ++i) {
        UCX(ucp_mem_unmap(lane->context, lane->memory[i]));
    }
    ucp_worker_destroy(lane->worker);
    free(lane->keys);
    free(lane->memory);
}

static ucs_status_ptr_t post_piece(lane_t *lane, size_t piece)
{
    const area_t *area         = lane->area;
    ucp_request_param_t params = request_params(lane);
    size_t size                = area->workload->size;
    void *own                  = (void *)area_address(area, &area->own, piece);
    uint64_t remote;
    ucp_rkey_h key;

    if (workload_is_tag(area->workload)) {
        if (pair_rank == 1) {
            return ucp_tag_send_nbx(lane->ep, own, size, piece, &params);
        }
        params.cb.recv = on_received;
        return ucp_tag_recv_nbx(lane->worker, own, size, piece, UINT64_MAX,
                                &params);
    }

    remote = area_address(area, &area->peer, piece);
    key    = lane->keys[side_allocation(&area->peer, piece)];
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    params.memh = lane->memory[0];
    return area->workload->op == OP_PUT
               ? ucp_put_nbx(lane->ep, own, size, remote, key, &params)
               : ucp_get_nbx(lane->ep, own, size, remote, key, &params);
}

void lane_post(lane_t *lane, size_t round)
{
    const workload_t *workload = lane->area->workload;

    for (size_t i = 0; i < workload->window; ++i) {
        track(lane, post_piece(lane, workload_piece(workload, round, i)));
    }
}

void lane_run_round(lane_t *lane, size_t round)
{
    lane_post(lane, round);
    if (lane->area->workload->op == OP_PUT) {
        /* A put's own completion only says that its source may be reused. */
        flush(lane);
    } else {
        wait_for_all(lane);
    }
}
