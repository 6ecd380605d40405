/* SPDX-License-Identifier: BSD-3-Clause
 * What happens on the way into every call: counting, blocking and checks. */

#include "queue.h"

#define SIM_CALL_INFO(name, since, flags) {#name, since, flags},

static const struct {
    const char *name;
    unsigned since;
    unsigned flags;
} call_info[] = {SIM_DRIVER_CALLS(SIM_CALL_INFO) SIM_NVML_CALLS(SIM_CALL_INFO)};

sim_t sim = {.lock    = PTHREAD_MUTEX_INITIALIZER,
             .changed = PTHREAD_COND_INITIALIZER};

static uint64_t made[SIM_ID_LAST];
static unsigned waiting[SIM_ID_LAST];
static bool blocked[SIM_ID_LAST];
/* Calls that wait for a kernel, and may hold up the other threads meanwhile. */
static unsigned closing, loading;

void sim_lock(void)
{
    static bool configured;

    pthread_mutex_lock(&sim.lock);
    if (!configured) {
        configured = true;
        sim_settings_load();
    }
}

void sim_unlock(void)
{
    pthread_mutex_unlock(&sim.lock);
}

void sim_wake(void)
{
    pthread_cond_broadcast(&sim.changed);
}

CUresult sim_wait(const sim_call_t *call)
{
    waiting[call->id]++;
    /* NOLINTNEXTLINE(*-spuriously-wake-up-functions,cert-con*): callers loop */
    pthread_cond_wait(&sim.changed, &sim.lock);
    waiting[call->id]--;
    return (sim.phase == SIM_SHUT_DOWN) ? CUDA_ERROR_DEINITIALIZED : sim.sticky;
}

CUresult sim_wait_for_kernel(const sim_call_t *call)
{
    bool closes     = (call_info[call->id].flags & SIM_CLOSES) == SIM_CLOSES;
    bool loads      = (call->id == SIM_ID_cuModuleLoadData);
    CUresult status = sim.sticky;

    if ((call->id == SIM_ID_cuMemUnmap) && !sim.settings.unmap_waits) {
        return status;
    }

    while ((status == CUDA_SUCCESS) && (sim.kernel_running || sim.spins) &&
           (sim.phase == SIM_RUNNING)) {
        closing += closes;
        loading += loads;
        status = sim_wait(call);
        closing -= closes;
        loading -= loads;
    }

    if (closes || loads) {
        sim_wake();
    }

    return status;
}

static CUresult check_phase(sim_call_id_t id)
{
    switch (sim.phase) {
    case SIM_RUNNING:
        return CUDA_SUCCESS;
    case SIM_SHUT_DOWN:
        return CUDA_ERROR_DEINITIALIZED;
    case SIM_FORKED:
        sim_misuse("%s in a child forked after cuInit", call_info[id].name);
        return CUDA_ERROR_NOT_INITIALIZED;
    default:
        return CUDA_ERROR_NOT_INITIALIZED;
    }
}

static bool is_held_up(void)
{
    return (sim.settings.close_blocks && (closing > 0)) ||
           (sim.settings.load_blocks && (loading > 0));
}

static CUresult admit(sim_call_t *call)
{
    unsigned flags = call_info[call->id].flags;
    CUresult status;

    if (flags & SIM_EARLY) {
        return CUDA_SUCCESS;
    }

    if (sim_queue_in_callback()) {
        sim_misuse("%s in a host callback", call_info[call->id].name);
        return CUDA_ERROR_NOT_PERMITTED;
    }

    while (is_held_up() && !(flags & SIM_IMMUNE) &&
           (sim.phase == SIM_RUNNING)) {
        sim_wait(call);
    }

    if (flags & SIM_KERNEL) {
        sim_wait_for_kernel(call);
    }

    status = check_phase(call->id);
    if (status != CUDA_SUCCESS) {
        return status;
    }

    if (call_info[call->id].since > sim.settings.version) {
        return CUDA_ERROR_NOT_SUPPORTED;
    }

    if (!(flags & SIM_IMMUNE) && (sim.sticky != CUDA_SUCCESS)) {
        return sim.sticky;
    }

    status = (flags & SIM_CTX) ? sim_context_current(&call->ctx) : CUDA_SUCCESS;
    if (status != CUDA_SUCCESS) {
        return status;
    }

    return (flags & SIM_UNSAFE) ? sim_capture_check_unsafe() : CUDA_SUCCESS;
}

sim_call_t sim_enter(sim_call_id_t id, const void *return_address)
{
    sim_call_t call = {.id = id};

    sim_lock();
    if (sim_caller_is_selected(return_address,
                               call_info[id].flags & SIM_HOOKED)) {
        made[id]++;
        while (blocked[id] && (sim.phase <= SIM_RUNNING)) {
            sim_wait(&call);
        }

        call.status = sim_rules_apply(id);
    }

    if (call.status == CUDA_SUCCESS) {
        call.status = admit(&call);
    }

    return call;
}

void sim_leave(const sim_call_t *call)
{
    (void)call;
    sim_unlock();
}

const char *sim_call_name(sim_call_id_t id)
{
    return call_info[id].name;
}

sim_call_set_t sim_call_set(const char *calls)
{
    sim_call_set_t set = {{false}};
    const char *word   = calls;

    do {
        bool include = (*word != '-');
        bool known   = false;
        size_t length;

        word += !include;
        length = strcspn(word, ",");
        for (int id = 0; id < SIM_ID_LAST; id++) {
            const char *name = (*word == '*') ? "*" : call_info[id].name;

            if ((strlen(name) == length) && !strncmp(name, word, length)) {
                set.has[id] = include;
                known       = true;
            }
        }

        if (!known) {
            sim_fatal("no call is named '%.*s'", (int)length, word);
        }

        word += length;
    } while (*word++ == ',');

    return set;
}

uint64_t sim_calls_made(const char *calls)
{
    sim_call_set_t set = sim_call_set(calls);
    uint64_t sum       = 0;

    for (int id = 0; id < SIM_ID_LAST; id++) {
        sum += set.has[id] ? made[id] : 0;
    }

    return sum;
}

unsigned sim_calls_waiting(const char *calls)
{
    sim_call_set_t set = sim_call_set(calls);
    unsigned sum       = 0;

    for (int id = 0; id < SIM_ID_LAST; id++) {
        sum += set.has[id] ? waiting[id] : 0;
    }

    return sum;
}

void sim_calls_reset(void)
{
    memset(made, 0, sizeof(made));
}

void sim_calls_block(const char *calls, bool block)
{
    sim_call_set_t set = sim_call_set(calls);

    for (int id = 0; id < SIM_ID_LAST; id++) {
        if (set.has[id]) {
            blocked[id] = block;
        }
    }

    sim_wake();
}
