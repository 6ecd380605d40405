/* SPDX-License-Identifier: BSD-3-Clause
 * Sends a buffer of each kind to a second process and gets another back, then
 * judges the bytes and the route. */
#include "transfer.h"

#include "../measure/lane.h"
#include "../measure/pair.h"
#include "../measure/route.h"
#include "link.h"
#include "pattern.h"
#include "probe.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define POOL_SETTING "CUDA_COPY_ASYNC_MEM_TYPE"

static const char *const checks[] = {CIS_TRANSFER_CHECKS};

/* Whether pool memory reaches the module only thanks to offer_pools(). */
static bool pools_need_setting;

/* What one side saw. */
typedef struct {
    int gpu;
    CUresult driver;
    ucs_status_t ucx;
    bool taken_for_host; /* By UCP; sending it would crash */
    bool taken_for_managed;
    bool wrong_bytes;
    uint64_t carried; /* Bytes that cuda_safe moved */
    char message[CIS_PROBE_TEXT_MAX];
} outcome_t;

/* What UCP takes the memory for, or UCS_MEMORY_TYPE_UNKNOWN. */
static ucs_memory_type_t memory_type(const cis_lane_t *lane,
                                     CUdeviceptr address)
{
    const ucp_mem_map_params_t params = {.field_mask =
                                             UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                             UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                             UCP_MEM_MAP_PARAM_FIELD_FLAGS,
                                         .address = (void *)address,
                                         .length  = CIS_BUFFER_SIZE,
                                         .flags   = UCP_MEM_MAP_NONBLOCK};
    ucp_mem_attr_t attr = {.field_mask = UCP_MEM_ATTR_FIELD_MEM_TYPE,
                           .mem_type   = UCS_MEMORY_TYPE_UNKNOWN};
    ucp_mem_h memory;

    if (ucp_mem_map(lane->context, &params, &memory) == UCS_OK) {
        ucp_mem_query(memory, &attr);
        ucp_mem_unmap(lane->context, memory);
    }
    return attr.mem_type;
}

static void move_message(cis_lane_t *lane, const cis_buffer_t *buffer,
                         unsigned message, bool send, outcome_t *outcome)
{
    CUresult result = cis_probe_fill(buffer, message, send);
    bool right      = false;

    cis_lane_move(lane, send, (void *)buffer->address, CIS_BUFFER_SIZE);
    if (result == CUDA_SUCCESS) {
        result = cis_probe_compare(buffer, message, &right);
    }

    outcome->wrong_bytes |= !right;
    if (result != CUDA_SUCCESS) {
        outcome->driver = result;
    }
}

/* Exchanges outcomes, and folds them into one that is the same on both sides,
 * but for `gpu`, which is the other side's. */
static outcome_t agree(cis_lane_t *lane, outcome_t *mine)
{
    outcome_t both, *theirs;

    cis_lane_barrier(lane);
    cis_probe_take_message(mine->message);
    theirs = cis_pair_swap(mine, sizeof(*mine));
    both   = *theirs;
    free(theirs);

    both.driver = (mine->driver != CUDA_SUCCESS) ? mine->driver : both.driver;
    both.ucx    = (mine->ucx != UCS_OK) ? mine->ucx : both.ucx;
    both.taken_for_host |= mine->taken_for_host;
    both.taken_for_managed |= mine->taken_for_managed;
    both.wrong_bytes |= mine->wrong_bytes;
    both.carried += mine->carried;
    if (*mine->message != '\0') {
        memcpy(both.message, mine->message, sizeof(both.message));
    }
    return both;
}

/* Old UCX knows only plain and managed memory, whatever the transport. That
 * must not fail a node whose jobs use nothing else. */
static void judge_unrecognised(cis_kind_t kind, const char *detail)
{
    if (!cis_ucx_since(18) && kind != CIS_KIND_PLAIN) {
        cis_probe_row(checks[kind], CIS_WARN,
                      "if you send such memory, use UCX 1.18 or later", "%s",
                      detail);
    } else {
        cis_probe_row(checks[kind], CIS_FAIL,
                      "export UCX_MEMTYPE_CACHE=n, and do not exclude cuda in "
                      "UCX_MODULES",
                      "%s", detail);
    }
}

/* The module explains each reason once, so a later kind may get no message. */
static const char *fix_for_route(const char *message)
{
    static char latest[CIS_PROBE_TEXT_MAX] =
        "unset UCX_SHM_DEVICES and UCX_RNDV_*; UCX_PROTO_INFO=y with --verbose "
        "shows the route";

    if (message != NULL) {
        snprintf(latest, sizeof(latest), "%s", message);
    }
    return latest;
}

static void judge(cis_kind_t kind, const outcome_t *outcome)
{
    const char *check = checks[kind];
    const char *fix   = (*outcome->message != '\0') ? outcome->message : NULL;
    const size_t mebibytes = CIS_BUFFER_SIZE >> 20;
    const bool direct      = outcome->carried == 2 * CIS_BUFFER_SIZE;

    if (outcome->driver == CUDA_ERROR_NOT_SUPPORTED && kind != CIS_KIND_PLAIN) {
        cis_probe_row(check, CIS_SKIP, "", "this GPU has no such memory");
    } else if (outcome->driver != CUDA_SUCCESS) {
        cis_probe_row(check, CIS_FAIL,
                      "see in nvidia-smi whether a GPU is full or taken",
                      "the driver answers %s", cis_gpu_error(outcome->driver));
    } else if (outcome->ucx != UCS_OK) {
        cis_probe_row(check, CIS_FAIL,
                      "UCX_TLS needs a transport for messages too, such as sm, "
                      "and every UCX_ setting must be valid",
                      "UCP cannot connect: %s",
                      fix ? fix : ucs_status_string(outcome->ucx));
    } else if (outcome->taken_for_host) {
        judge_unrecognised(kind,
                           "UCX takes it for host memory, and would crash");
    } else if (outcome->wrong_bytes) {
        cis_probe_row(check, CIS_FAIL,
                      "if the links row is ok, do not use this kind of memory "
                      "here, and report it with the output of --verbose",
                      "wrong bytes arrived");
    } else if (direct && kind == CIS_KIND_POOL && pools_need_setting) {
        cis_probe_row(
            check, CIS_WARN,
            "if you send from exportable pools, export "
            "UCX_" POOL_SETTING "=cuda",
            "%zu MiB each way over cuda_safe, but only with a setting",
            mebibytes);
    } else if (direct) {
        cis_probe_row(check, CIS_OK, "",
                      "%zu MiB each way over cuda_safe, GPU 0 and GPU %d",
                      mebibytes, outcome->gpu);
    } else if (kind == CIS_KIND_MANAGED) {
        cis_probe_row(check, CIS_OK, "",
                      "%zu MiB each way, staged: CUDA has no IPC for it",
                      mebibytes);
    } else if (outcome->taken_for_managed && !cis_ucx_since(20)) {
        judge_unrecognised(kind,
                           "UCX takes it for managed memory, and stages it");
    } else {
        cis_probe_row(check, CIS_FAIL, fix_for_route(fix),
                      "the bytes arrived, but not over cuda_safe");
    }
}

static outcome_t try_kind(cis_lane_t *lane, cis_kind_t kind, int gpu)
{
    const bool first = cis_pair_rank == 0;
    cis_buffer_t buffer;
    outcome_t mine = {.gpu = gpu, .driver = cis_buffer_alloc(kind, &buffer)};
    outcome_t both;

    /* The host can read managed memory, so UCX may take that for anything. */
    if (mine.driver == CUDA_SUCCESS && kind != CIS_KIND_MANAGED) {
        ucs_memory_type_t type = memory_type(lane, buffer.address);

        mine.taken_for_host    = type == UCS_MEMORY_TYPE_HOST;
        mine.taken_for_managed = type == UCS_MEMORY_TYPE_CUDA_MANAGED;
    }
    both = agree(lane, &mine);

    if (both.driver == CUDA_SUCCESS && !both.taken_for_host) {
        move_message(lane, &buffer, 2 * kind, first, &mine);
        move_message(lane, &buffer, (2 * kind) + 1, !first, &mine);
        mine.carried = cis_route_take_bytes();
        both         = agree(lane, &mine);
    }

    cis_buffer_free(&buffer);
    return both;
}

/* A message would not tell: staging on the GPU goes over cuda_safe as well. */
static void try_host(const cis_lane_t *lane, bool plain_is_direct)
{
    char *protocols  = cis_probe_setting("PROTO_ENABLE");
    char verdicts[3] = "";

    if (plain_is_direct && cis_ucx_since(20) &&
        (*protocols == '\0' || strchr("yY1", *protocols) != NULL)) {
        cis_buffer_t buffer;

        cis_check_cuda(cis_buffer_alloc(CIS_KIND_PLAIN, &buffer), "cuMemAlloc");
        cis_probe_put_and_get(lane, &buffer, true, verdicts);
        cis_buffer_free(&buffer);
    }
    free(protocols);

    if (cis_pair_rank != 0) {
        return;
    }

    if (*verdicts == '\0') {
        cis_probe_row("host", CIS_SKIP, "", "%s",
                      plain_is_direct
                          ? "it needs UCX 1.20 and its default protocols"
                          : "not tried");
    } else if (strchr(verdicts, CIS_LINK_LOST) != NULL) {
        cis_probe_row("host", CIS_FAIL, "see the links row",
                      "wrong bytes arrived");
    } else {
        cis_probe_row("host", CIS_OK, "", "put and get with the peer's GPU, %s",
                      (strchr(verdicts, CIS_LINK_STAGED) == NULL)
                          ? "over cuda_safe"
                          : "by a route that UCP prefers");
    }
}

static void take_part(char **words)
{
    const bool first      = cis_pair_rank == 0;
    outcome_t mine        = {.gpu = cis_pair_device(cis_pair_rank)}, ready;
    ucp_context_h context = NULL;
    bool plain_is_direct  = false;
    cis_lane_t lane;
    ucs_status_t status;

    cis_route_watch("cuda_safe");
    mine.driver = cis_gpu_enter(mine.gpu);
    mine.ucx    = cis_lane_context_try(&context);
    status      = cis_lane_connect(&lane, context);
    mine.ucx    = (mine.ucx != UCS_OK) ? mine.ucx : status;
    ready       = agree(&lane, &mine);

    for (cis_kind_t kind = 0; kind <= CIS_KIND_MANAGED; ++kind) {
        if (ready.driver == CUDA_SUCCESS && ready.ucx == UCS_OK) {
            outcome_t outcome = try_kind(&lane, kind, mine.gpu);

            plain_is_direct |= kind == CIS_KIND_PLAIN &&
                               outcome.carried == 2 * CIS_BUFFER_SIZE;
            if (first) {
                judge(kind, &outcome);
            }
        } else if (first && kind == CIS_KIND_PLAIN) {
            judge(kind, &ready);
        } else if (first) {
            cis_probe_row(checks[kind], CIS_SKIP, "", "not tried");
        }
    }

    try_host(&lane, plain_is_direct);
    if (first && plain_is_direct && cis_route_fabric() == 0) {
        cis_probe_row("nodes", CIS_SKIP, "",
                      "cuda_safe knows of no NVLink fabric to other nodes");
    }

    cis_lane_close(&lane);
    if (context != NULL) {
        ucp_cleanup(context);
    }
    if (mine.driver == CUDA_SUCCESS) {
        cis_gpu_leave();
    }
}

/* UCX calls pool memory managed, and before 1.20 or under a forced put the
 * module cannot take that type. `run` does not change it, since network
 * transports then see it differently too. */
static void offer_pools(void)
{
    char *value  = cis_probe_setting(POOL_SETTING);
    char *scheme = cis_probe_setting("RNDV_SCHEME");

    pools_need_setting =
        cis_ucx_since(18) && strcasecmp(value, "cuda") != 0 &&
        (!cis_ucx_since(20) || strcasecmp(scheme, "put_zcopy") == 0);
    if (pools_need_setting) {
        setenv("UCX_" POOL_SETTING, "cuda", 1);
    }
    free(value);
    free(scheme);
}

int cis_probe_transfer(void)
{
    offer_pools();
    return cis_pair_run(take_part, NULL);
}
