/* SPDX-License-Identifier: BSD-3-Clause
 * Sends a buffer of each kind to a second process and gets another back, then
 * judges the bytes and, from the module's counters, the route. */
#include "transfer.h"
#include "gpu.h"
#include "pair.h"
#include "probe.h"

#include <ucs/datastruct/string_buffer.h>
#include <ucs/vfs/base/vfs_obj.h>

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define POOL_SETTING "CUDA_COPY_ASYNC_MEM_TYPE"

static const char *const checks[CIS_KIND_LAST] = {CIS_TRANSFER_CHECKS};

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

static uint64_t read_counter(const char *path)
{
    ucs_string_buffer_t text;
    uint64_t value = 0;

    ucs_string_buffer_init(&text);
    if (ucs_vfs_path_read_file(path, &text) == UCS_OK) {
        value = strtoull(ucs_string_buffer_cstr(&text), NULL, 10);
    }
    ucs_string_buffer_cleanup(&text);
    return value;
}

static uint64_t bytes_carried(void)
{
    return read_counter("/uct/cuda_ipc_safe/put_bytes") +
           read_counter("/uct/cuda_ipc_safe/get_bytes");
}

/* No two words of a run are equal, so misplaced or stale data shows. */
static uint32_t word_of(unsigned message, size_t index)
{
    return (uint32_t)((message << 24) + index + 1) * 2654435761U;
}

static void move_message(cis_pair_t *pair, const cis_buffer_t *buffer,
                         unsigned message, bool send, outcome_t *outcome)
{
    static uint32_t words[CIS_BUFFER_SIZE / sizeof(uint32_t)];
    ucs_status_t status;
    CUresult result;

    for (size_t i = 0; i < CIS_COUNT(words); ++i) {
        words[i] = send ? word_of(message, i) : 0;
    }
    result = cis_gpu.MemcpyHtoD(buffer->address, words, sizeof(words));
    if (result == CUDA_SUCCESS) {
        result = cis_gpu.CtxSynchronize();
    }

    status = cis_pair_move(pair, send, (void *)buffer->address, sizeof(words));
    if (status != UCS_OK) {
        /* UCP does not tell the other side, which would wait for ever. */
        cis_complain("cannot %s: %s", send ? "send" : "receive",
                     ucs_status_string(status));
        _Exit(EXIT_FAILURE);
    }

    if (result == CUDA_SUCCESS) {
        result = cis_gpu.MemcpyDtoH(words, buffer->address, sizeof(words));
    }
    for (size_t i = 0; i < CIS_COUNT(words); ++i) {
        outcome->wrong_bytes |= words[i] != word_of(message, i);
    }
    if (result != CUDA_SUCCESS) {
        outcome->driver = result;
    }
}

/* Exchanges outcomes, and folds them into one that is the same on both sides,
 * but for `gpu`, which is the other side's. */
static outcome_t agree(cis_pair_t *pair, outcome_t *mine)
{
    outcome_t both;

    cis_probe_take_message(mine->message);
    cis_pair_swap(pair, mine, &both, sizeof(both));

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
    if (UCP_API_MINOR < 18 && kind != CIS_KIND_PLAIN) {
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
                      "do not use this kind of memory here; report it, with "
                      "the output of --verbose",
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
    } else if (outcome->taken_for_managed) {
        judge_unrecognised(kind,
                           "UCX takes it for managed memory, and stages it");
    } else {
        cis_probe_row(check, CIS_FAIL,
                      fix ? fix
                          : "unset UCX_SHM_DEVICES and UCX_RNDV_*; "
                            "UCX_PROTO_INFO=y with --verbose shows the route",
                      "the bytes arrived, but not over cuda_safe");
    }
}

static outcome_t try_kind(cis_pair_t *pair, cis_kind_t kind, int gpu)
{
    const bool first = pair->peer != 0;
    uint64_t before  = bytes_carried();
    cis_buffer_t buffer;
    outcome_t mine = {.gpu = gpu, .driver = cis_buffer_alloc(kind, &buffer)};
    outcome_t both;

    /* The host can read managed memory, so UCX may take that for anything. */
    if (mine.driver == CUDA_SUCCESS && kind != CIS_KIND_MANAGED) {
        ucs_memory_type_t type =
            cis_pair_memory_type(pair, (void *)buffer.address, CIS_BUFFER_SIZE);

        mine.taken_for_host    = type == UCS_MEMORY_TYPE_HOST;
        mine.taken_for_managed = type == UCS_MEMORY_TYPE_CUDA_MANAGED;
    }
    both = agree(pair, &mine);

    if (both.driver == CUDA_SUCCESS && !both.taken_for_host) {
        move_message(pair, &buffer, 2 * kind, first, &mine);
        move_message(pair, &buffer, (2 * kind) + 1, !first, &mine);
        mine.carried = bytes_carried() - before;
        both         = agree(pair, &mine);
    }

    cis_buffer_free(&buffer);
    return both;
}

static void take_part(cis_pair_t *pair)
{
    const bool first  = pair->peer != 0;
    const char *error = cis_gpu_load();
    outcome_t mine    = {0}, ready;
    int count         = 0;

    if (error != NULL) {
        cis_die(EXIT_FAILURE, "%s", error);
    }

    cis_gpu.Init(0);
    cis_gpu.DeviceGetCount(&count);
    mine.gpu    = !first && count > 1;
    mine.driver = cis_gpu_enter(mine.gpu);
    mine.ucx    = cis_pair_connect(pair);
    ready       = agree(pair, &mine);

    for (cis_kind_t kind = 0; kind < CIS_KIND_LAST; ++kind) {
        if (ready.driver == CUDA_SUCCESS && ready.ucx == UCS_OK) {
            outcome_t outcome = try_kind(pair, kind, mine.gpu);

            if (first) {
                judge(kind, &outcome);
            }
        } else if (first && kind == CIS_KIND_PLAIN) {
            judge(kind, &ready);
        } else if (first) {
            cis_probe_row(checks[kind], CIS_SKIP, "", "not tried");
        }
    }

    cis_pair_close(pair);
    if (mine.driver == CUDA_SUCCESS) {
        cis_gpu_leave();
    }
}

/* Left alone, UCX calls pool memory managed and offers it to no IPC transport.
 * `run` does not change that, since network transports then see it differently
 * too. */
static void offer_pools(void)
{
    char *value = cis_probe_setting(POOL_SETTING);

    pools_need_setting = UCP_API_MINOR >= 18 && strcasecmp(value, "cuda") != 0;
    if (pools_need_setting) {
        setenv("UCX_" POOL_SETTING, "cuda", 1);
    }
    free(value);
}

void cis_probe_transfer(void)
{
    cis_pair_t pair;

    offer_pools();
    cis_pair_start(&pair);
    take_part(&pair);
}

void cis_probe_peer(void)
{
    cis_pair_t pair;

    cis_pair_join(&pair);
    take_part(&pair);
}
