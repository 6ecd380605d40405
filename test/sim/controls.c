/* SPDX-License-Identifier: BSD-3-Clause
 * The table behind cudasim_find(). Each control takes the lock itself. */

#include "queue.h"
#include "world.h"

static int take_lock(void)
{
    sim_lock();
    return 0;
}

static void drop_lock(const int *scope)
{
    (void)scope;
    sim_unlock();
}

#define LOCK_SCOPE()                                                           \
    const int scope __attribute__((cleanup(drop_lock), unused)) = take_lock()

static void set(const char *name, const char *value)
{
    LOCK_SCOPE();
    sim_settings_set(name, value);
    sim_queue_poke();
}

static uint64_t counter(cudasim_counter_t which)
{
    LOCK_SCOPE();

    if ((unsigned)which >= CUDASIM_COUNTER_LAST) {
        sim_fatal("there is no counter %d", (int)which);
    }

    return sim.counters[which];
}

static uint64_t calls_made(const char *calls)
{
    LOCK_SCOPE();
    return sim_calls_made(calls);
}

static void reset(void)
{
    LOCK_SCOPE();

    sim_calls_reset();
    for (int i = CUDASIM_CONTEXTS_CREATED; i < CUDASIM_COUNTER_LAST; i++) {
        sim.counters[i] = 0;
    }

    sim.counters[CUDASIM_PEAK_IMPORTED_BYTES] =
        sim.counters[CUDASIM_IMPORTED_BYTES];
}

static uint64_t device_used(int device)
{
    LOCK_SCOPE();

    if ((sim.phase != SIM_RUNNING) ||
        ((uint64_t)device >= sim.settings.devices)) {
        sim_fatal("device_used(%d) needs cuInit and such a device", device);
    }

    return sim_world_used(device);
}

static const char *last_misuse(void)
{
    LOCK_SCOPE();
    return sim_last_misuse();
}

static void fail(const char *calls, uint64_t nth, uint64_t period, int error)
{
    LOCK_SCOPE();
    sim_rule_add(calls, nth, period, error);
}

static void fail_clear(void)
{
    LOCK_SCOPE();
    sim_rules_clear();
}

static const char *last_failed(void)
{
    LOCK_SCOPE();
    return sim_rules_last_failed();
}

static void fault(uint64_t nth, int error)
{
    LOCK_SCOPE();
    sim_queue_fault(nth, (CUresult)error);
}

static void shut_down(void)
{
    LOCK_SCOPE();
    sim_shutdown();
}

static void hold(cudasim_hold_t what)
{
    LOCK_SCOPE();
    sim_queue_hold(true, what == CUDASIM_HOLD_ALL);
}

static void release(void)
{
    LOCK_SCOPE();
    sim_queue_hold(false, false);
}

static uint64_t step(uint64_t count)
{
    LOCK_SCOPE();
    return sim_queue_step(count);
}

static void kernel_begin(void)
{
    LOCK_SCOPE();
    sim.kernel_running = true;
}

static void kernel_end(void)
{
    LOCK_SCOPE();
    sim.kernel_running = false;
    sim_queue_poke();
}

static void block(const char *calls)
{
    LOCK_SCOPE();
    sim_calls_block(calls, true);
}

static void unblock(const char *calls)
{
    LOCK_SCOPE();
    sim_calls_block(calls, false);
}

static unsigned waiting(const char *calls)
{
    LOCK_SCOPE();
    return sim_calls_waiting(calls);
}

const cudasim_t cudasim_controls = {.set          = set,
                                    .counter      = counter,
                                    .calls        = calls_made,
                                    .reset        = reset,
                                    .device_used  = device_used,
                                    .last_misuse  = last_misuse,
                                    .fail         = fail,
                                    .fail_clear   = fail_clear,
                                    .last_failed  = last_failed,
                                    .fault        = fault,
                                    .shutdown     = shut_down,
                                    .hold         = hold,
                                    .release      = release,
                                    .step         = step,
                                    .kernel_begin = kernel_begin,
                                    .kernel_end   = kernel_end,
                                    .block        = block,
                                    .unblock      = unblock,
                                    .waiting      = waiting};
