/* SPDX-License-Identifier: BSD-3-Clause
 * Put, get and tag messages through UCP's public interface.
 */
#include "lane.h"

#include "pair.h"
#include "route.h"

#include <stdlib.h>

bool cis_ucx_since(unsigned minor)
{
    unsigned version[3];

    ucp_get_version(&version[0], &version[1], &version[2]);
    return version[1] >= minor;
}

ucs_status_t cis_lane_context_try(ucp_context_h *context_p)
{
    const ucp_params_t params = {.field_mask =
                                     UCP_PARAM_FIELD_FEATURES |
                                     UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                                 .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA,
                                 .mt_workers_shared = 1};
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);

    if (status != UCS_OK) {
        return status;
    }

    /* Staging on the GPU goes through the transport, and would pass for
     * success. */
    ucp_config_modify(config,
                      cis_ucx_since(18) ? "RNDV_FRAG_MEM_TYPES"
                                        : "RNDV_FRAG_MEM_TYPE",
                      "host");
    /* An older UCP would warn about the version of our headers. */
    status = ucp_init_version(1, 16, &params, config, context_p);
    ucp_config_release(config);
    return status;
}

ucp_context_h cis_lane_context_create(void)
{
    ucp_context_h context = NULL;

    cis_check_ucx(cis_lane_context_try(&context), "ucp_init");
    return context;
}

static void on_sent(void *request, ucs_status_t status, void *user_data)
{
    cis_lane_t *lane = user_data;

    cis_check_ucx(status, "a request");
    --lane->outstanding;
    ucp_request_free(request);
}

static void on_received(void *request, ucs_status_t status,
                        const ucp_tag_recv_info_t *info, void *user_data)
{
    on_sent(request, status, user_data);
}

static ucp_request_param_t request_params(cis_lane_t *lane)
{
    return (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send      = on_sent,
                                 .user_data    = lane};
}

static void track(cis_lane_t *lane, ucs_status_ptr_t request)
{
    if (UCS_PTR_IS_PTR(request)) {
        ++lane->outstanding;
    } else {
        cis_check_ucx(UCS_PTR_STATUS(request), "posting");
    }
}

static void wait_for_all(cis_lane_t *lane)
{
    while (lane->outstanding > 0) {
        ucp_worker_progress(lane->worker);
    }
}

static void flush(cis_lane_t *lane)
{
    ucp_request_param_t params = request_params(lane);

    track(lane, ucp_ep_flush_nbx(lane->ep, &params));
    wait_for_all(lane);
}

static void serve(void *worker)
{
    while (worker != NULL && ucp_worker_progress(worker) != 0) {
    }
}

void cis_lane_barrier(cis_lane_t *lane)
{
    cis_pair_barrier_with(serve, lane->worker);
}

static ucs_status_t agree_on(ucs_status_t mine)
{
    bool both = cis_pair_agree(mine == UCS_OK);

    return (mine != UCS_OK || both) ? mine : UCS_ERR_UNREACHABLE;
}

static ucs_status_t create_endpoint(cis_lane_t *lane)
{
    ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS};
    ucp_worker_attr_t attr = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status;
    void *address;

    CIS_UCX(ucp_worker_query(lane->worker, &attr));
    address        = cis_pair_swap(attr.address, attr.address_length);
    params.address = address;
    status         = ucp_ep_create(lane->worker, &params, &lane->ep);
    ucp_worker_release_address(lane->worker, attr.address);
    free(address);
    return status;
}

ucs_status_t cis_lane_connect(cis_lane_t *lane, ucp_context_h context)
{
    const ucp_worker_params_t params = {
        .field_mask  = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucs_status_t status;

    *lane = (cis_lane_t){.context = context};
    status =
        agree_on(context ? ucp_worker_create(context, &params, &lane->worker)
                         : UCS_ERR_NO_DEVICE);
    if (status == UCS_OK) {
        status = agree_on(create_endpoint(lane));
    }

    if (status == UCS_OK) {
        flush(lane);
        cis_lane_barrier(lane);
    } else {
        lane->ep =
            NULL; /* It goes with the worker; a flush would need the peer */
    }
    return status;
}

static void map_memory(cis_lane_t *lane)
{
    const cis_side_t *own = &lane->area->own;

    lane->memory = cis_calloc(own->allocations, sizeof(ucp_mem_h));
    for (size_t i = 0; i < own->allocations; ++i) {
        const ucp_mem_map_params_t params = {
            .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                          UCP_MEM_MAP_PARAM_FIELD_LENGTH,
            .address    = (void *)own->bases[i],
            .length     = own->allocation_size};

        CIS_UCX(ucp_mem_map(lane->context, &params, &lane->memory[i]));
    }
}

static void send_keys(const cis_lane_t *lane)
{
    for (size_t i = 0; i < lane->area->own.allocations; ++i) {
        void *packed;
        size_t size;

        CIS_UCX(ucp_rkey_pack(lane->context, lane->memory[i], &packed, &size));
        free(cis_pair_swap(packed, size));
        ucp_rkey_buffer_release(packed);
    }
}

static void receive_keys(cis_lane_t *lane)
{
    size_t count = lane->area->peer.allocations;

    lane->keys = cis_calloc(count, sizeof(ucp_rkey_h));
    for (size_t i = 0; i < count; ++i) {
        void *packed = cis_pair_swap("", 0);

        CIS_UCX(ucp_ep_rkey_unpack(lane->ep, packed, &lane->keys[i]));
        free(packed);
    }
}

void cis_lane_open(cis_lane_t *lane, ucp_context_h context,
                   const cis_area_t *area)
{
    cis_check_ucx(cis_lane_connect(lane, context), "connecting");
    lane->area = area;

    if (!cis_workload_is_tag(area->workload)) {
        map_memory(lane);
        if (cis_pair_rank == 0) {
            receive_keys(lane);
        } else {
            send_keys(lane);
        }
    }
}

void cis_lane_release_keys(cis_lane_t *lane)
{
    for (size_t i = 0; lane->keys && i < lane->area->peer.allocations; ++i) {
        ucp_rkey_destroy(lane->keys[i]);
    }
    free(lane->keys);
    lane->keys = NULL;
}

void cis_lane_unmap(cis_lane_t *lane)
{
    for (size_t i = 0; lane->memory && i < lane->area->own.allocations; ++i) {
        CIS_UCX(ucp_mem_unmap(lane->context, lane->memory[i]));
    }
    free(lane->memory);
    lane->memory = NULL;
}

void cis_lane_close(cis_lane_t *lane)
{
    ucp_request_param_t params = request_params(lane);

    cis_lane_release_keys(lane);
    if (lane->ep != NULL) {
        track(lane, ucp_ep_close_nbx(lane->ep, &params));
        wait_for_all(lane);
    }
    cis_lane_barrier(lane);

    cis_lane_unmap(lane);
    if (lane->worker != NULL) {
        ucp_worker_destroy(lane->worker);
    }
}

void cis_lane_check_route(size_t bytes, size_t expected)
{
    size_t *theirs = cis_pair_swap(&bytes, sizeof(bytes));

    if (bytes + *theirs != expected) {
        cis_fail("wrong route: %s carried %zu of %zu bytes",
                 cis_route_watched(), bytes + *theirs, expected);
    }
    free(theirs);
}

void cis_lane_move(cis_lane_t *lane, bool send, void *buffer, size_t size)
{
    ucp_request_param_t params = request_params(lane);

    if (send) {
        track(lane, ucp_tag_send_nbx(lane->ep, buffer, size, 0, &params));
    } else {
        params.cb.recv = on_received;
        track(lane,
              ucp_tag_recv_nbx(lane->worker, buffer, size, 0, 0, &params));
    }
    wait_for_all(lane);
}

static ucs_status_ptr_t post_piece(cis_lane_t *lane, size_t piece,
                                   ucp_request_param_t params)
{
    const cis_area_t *area = lane->area;
    size_t size            = area->workload->size;
    void *own              = (void *)cis_area_address(area, &area->own, piece);
    uint64_t remote;
    ucp_rkey_h key;

    if (cis_workload_is_tag(area->workload)) {
        if (cis_pair_rank == 1) {
            return ucp_tag_send_nbx(lane->ep, own, size, piece, &params);
        }
        params.cb.recv = on_received;
        return ucp_tag_recv_nbx(lane->worker, own, size, piece, UINT64_MAX,
                                &params);
    }

    remote = cis_area_address(area, &area->peer, piece);
    key    = lane->keys[cis_side_allocation(&area->peer, piece)];
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    params.memh = lane->memory[0];
    return area->workload->op == CIS_OP_PUT
               ? ucp_put_nbx(lane->ep, own, size, remote, key, &params)
               : ucp_get_nbx(lane->ep, own, size, remote, key, &params);
}

ucs_status_t cis_lane_try_piece(cis_lane_t *lane, size_t piece, double seconds)
{
    ucs_status_ptr_t request =
        post_piece(lane, piece, (ucp_request_param_t){0});
    double deadline = cis_seconds() + seconds;
    ucs_status_t status;

    if (!UCS_PTR_IS_PTR(request)) {
        return UCS_PTR_STATUS(request);
    }

    do {
        ucp_worker_progress(lane->worker);
        status = ucp_request_check_status(request);
    } while (status == UCS_INPROGRESS && cis_seconds() < deadline);
    ucp_request_free(request);
    return status;
}

void cis_lane_post(cis_lane_t *lane, size_t round)
{
    const cis_workload_t *workload = lane->area->workload;

    for (size_t i = 0; i < workload->window; ++i) {
        track(lane, post_piece(lane, cis_workload_piece(workload, round, i),
                               request_params(lane)));
    }
}

void cis_lane_wait(cis_lane_t *lane)
{
    if (lane->area->workload->op == CIS_OP_PUT) {
        /* A put's own completion only says that its source may be reused. */
        flush(lane);
    } else {
        wait_for_all(lane);
    }
}

void cis_lane_run_round(cis_lane_t *lane, size_t round)
{
    cis_lane_post(lane, round);
    cis_lane_wait(lane);
}
