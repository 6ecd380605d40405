/* SPDX-License-Identifier: BSD-3-Clause
 * Two processes on two GPUs put to and get from each other's memory. Only the
 * owner of a buffer judges its bytes, since a link can lose them either way. */
#include "link.h"

#include "../measure/lane.h"
#include "../measure/pair.h"
#include "../measure/route.h"
#include "pattern.h"
#include "probe.h"

#include <stdlib.h>
#include <string.h>

static int gpus[2];

typedef struct {
    cis_lane_t lane;
    cis_buffer_t buffer;
    ucp_mem_h memory;
    CUdeviceptr remote;
    ucp_rkey_h key;
    void *host; /* If set, it stands in for the buffer in our own copies. */
} end_t;

static void share(end_t *end)
{
    const ucp_mem_map_params_t params = {.field_mask =
                                             UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                             UCP_MEM_MAP_PARAM_FIELD_LENGTH,
                                         .address = (void *)end->buffer.address,
                                         .length  = CIS_BUFFER_SIZE};
    CUdeviceptr *remote;
    void *packed, *theirs;
    size_t size;

    CIS_UCX(ucp_mem_map(end->lane.context, &params, &end->memory));
    CIS_UCX(ucp_rkey_pack(end->lane.context, end->memory, &packed, &size));
    theirs = cis_pair_swap(packed, size);
    remote = cis_pair_swap(&end->buffer.address, sizeof(*remote));
    CIS_UCX(ucp_ep_rkey_unpack(end->lane.ep, theirs, &end->key));
    end->remote = *remote;
    ucp_rkey_buffer_release(packed);
    free(theirs);
    free(remote);
}

static void await(const end_t *end, ucs_status_ptr_t request, const char *call)
{
    if (!UCS_PTR_IS_PTR(request)) {
        cis_check_ucx(UCS_PTR_STATUS(request), call);
        return;
    }

    while (ucp_request_check_status(request) == UCS_INPROGRESS) {
        ucp_worker_progress(end->lane.worker);
    }
    cis_check_ucx(ucp_request_check_status(request), call);
    ucp_request_free(request);
}

static void copy(const end_t *end, bool is_put)
{
    const ucp_request_param_t params = {0};
    void *own   = end->host ? end->host : (void *)end->buffer.address;
    ucp_ep_h ep = end->lane.ep;

    if (end->host != NULL) {
        CIS_CUDA(MemcpyDtoH(end->host, end->buffer.address, CIS_BUFFER_SIZE));
    }

    if (is_put) {
        await(end,
              ucp_put_nbx(ep, own, CIS_BUFFER_SIZE, end->remote, end->key,
                          &params),
              "a put");
    } else {
        await(end,
              ucp_get_nbx(ep, own, CIS_BUFFER_SIZE, end->remote, end->key,
                          &params),
              "a get");
    }
    await(end, ucp_ep_flush_nbx(ep, &params), "a flush");

    if (end->host != NULL) {
        CIS_CUDA(MemcpyHtoD(end->buffer.address, end->host, CIS_BUFFER_SIZE));
    }
}

/* The module says so only once. */
static bool is_link_bad(void)
{
    static bool is_bad;
    char message[CIS_PROBE_TEXT_MAX];

    cis_probe_take_message(message);
    is_bad |= strstr(message, "(bad_link)") != NULL;
    return !cis_pair_agree(!is_bad);
}

/* Both ranks get the same verdict. */
static int try_copy(end_t *end, int actor, bool is_put)
{
    const bool acts        = cis_pair_rank == actor;
    const unsigned message = (2 * actor) + is_put;
    bool direct = true, right = false;

    cis_check_cuda(cis_probe_fill(&end->buffer, message, acts == is_put),
                   "filling a buffer");
    cis_lane_barrier(&end->lane);
    if (acts) {
        copy(end, is_put);
        direct = cis_route_take_bytes() == CIS_BUFFER_SIZE;
    }
    cis_lane_barrier(&end->lane);

    cis_check_cuda(cis_probe_compare(&end->buffer, message, &right),
                   "reading a buffer");
    direct = cis_pair_agree(direct);
    return !cis_pair_agree(right) ? CIS_LINK_LOST
           : direct               ? CIS_LINK_DIRECT
           : is_link_bad()        ? CIS_LINK_BAD
                                  : CIS_LINK_STAGED;
}

static void take_part(char **words)
{
    char verdicts[5] = "";
    int count        = 0;
    end_t end        = {.host = NULL};

    cis_route_watch("cuda_safe");
    CIS_CUDA(DeviceGetCount(&count));
    cis_check_cuda(cis_gpu_enter((count > 1) ? gpus[cis_pair_rank] : 0),
                   "making a context");
    cis_check_cuda(cis_buffer_alloc(CIS_KIND_PLAIN, &end.buffer), "cuMemAlloc");
    cis_check_ucx(cis_lane_connect(&end.lane, cis_lane_context_create()),
                  "connecting");
    share(&end);

    for (int i = 0; i < 4; ++i) {
        verdicts[i] = (char)try_copy(&end, i / 2, i % 2 == 0);
    }
    if (cis_pair_rank == 0) {
        cis_answer("%s %d", verdicts, count);
    }

    ucp_rkey_destroy(end.key);
    cis_lane_close(&end.lane);
    CIS_UCX(ucp_mem_unmap(end.lane.context, end.memory));
    ucp_cleanup(end.lane.context);
    cis_buffer_free(&end.buffer);
    cis_gpu_leave();
}

void cis_probe_put_and_get(const cis_lane_t *lane, const cis_buffer_t *buffer,
                           bool from_host, char verdicts[2])
{
    static char host[CIS_BUFFER_SIZE];
    end_t end = {
        .lane = *lane, .buffer = *buffer, .host = from_host ? host : NULL};

    share(&end);
    verdicts[0] = (char)try_copy(&end, 0, true);
    verdicts[1] = (char)try_copy(&end, 0, false);
    ucp_rkey_destroy(end.key);
    cis_lane_barrier(&end.lane);
    CIS_UCX(ucp_mem_unmap(lane->context, end.memory));
}

int cis_probe_link(const char *request)
{
    char *rest;

    gpus[0] = (int)strtol(request, &rest, 10);
    gpus[1] = (int)strtol(rest, NULL, 10);
    return cis_pair_run(take_part, NULL);
}
