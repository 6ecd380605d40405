/* SPDX-License-Identifier: BSD-3-Clause
 * What every part of the simulated driver uses: its state, calls and reports.
 *
 * One mutex guards all state of a process. Every function declared in this
 * directory expects it held unless it says otherwise. */

#ifndef CUDASIM_SIM_H
#define CUDASIM_SIM_H

#pragma GCC visibility push(default)
#include "calls.h"
#pragma GCC visibility pop

#include "cudasim.h"
#include "identity.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define SIM_MAX_NODES 8
#define SIM_GRANULE   ((size_t)2 << 20)

#define SIM_EXPORT       __attribute__((visibility("default")))
#define SIM_PRINTF       __attribute__((format(printf, 1, 2)))
#define SIM_COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef struct sim_stream sim_stream_t;

typedef enum {
    SIM_MISUSE_LOG,
    SIM_MISUSE_ABORT,
    SIM_MISUSE_EXPECT
} sim_misuse_mode_t;

/* A mask of devices for each device. */
typedef uint32_t sim_pairs_t[SIM_MAX_DEVICES];

/* Documented in cudasim.h. */
typedef struct {
    uint64_t devices, capacity, version, node, pid, peer_limit, nvlinks;
    uint64_t cluster, clique, imex, stepped, queries, report, deny_legacy;
    uint64_t close_blocks, capability, mps, bad_jit;
    uint64_t same_handle, unmap_waits, load_blocks, pool_first, green_shares;
    uint64_t deny_mapping, deny_range, whole_params, integrated, shared_pci;
    uint64_t address_space;
    sim_pairs_t no_peers, no_nvlink, drop_reads, drop_writes;
    bool stale_faults;
    sim_misuse_mode_t misuse;
} sim_settings_t;

typedef enum {
    SIM_LOADED,
    SIM_RUNNING,
    SIM_FORKED, /* The child of a running process */
    SIM_SHUT_DOWN
} sim_phase_t;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* Broadcast when a blocked call may go on */
    sim_phase_t phase;
    CUresult sticky;
    bool kernel_running; /* Between kernel_begin() and kernel_end() */
    unsigned spins;      /* Launches of "spin" that have not ended */
    sim_settings_t settings;
    uint64_t counters[CUDASIM_COUNTER_LAST];
} sim_t;

extern sim_t sim;

/* A CUcontext points at one of these. They are never freed, but reused. */
typedef struct CUctx_st {
    uint64_t id; /* 0 while destroyed or inactive */
    int device;  /* Index in the node, not the visible ordinal */
    unsigned flags;
    unsigned retains; /* Primary contexts only */
    bool primary;
    struct CUctx_st *parent;     /* The primary that a green context retains */
    sim_stream_t *legacy_stream; /* Made on first use */
} sim_context_t;

/* ---- entry.c ---- */

typedef struct {
    sim_call_id_t id;
    CUresult status;    /* Unless success, the call returns it at once */
    sim_context_t *ctx; /* With SIM_CTX */
} sim_call_t;

/* Opens a driver call as `call`, and holds the lock to the end of the scope. */
#define SIM_CALL(name)                                                         \
    sim_call_t call __attribute__((cleanup(sim_leave))) =                      \
        sim_enter(SIM_ID_##name, __builtin_return_address(0))

/* UCM hooks allocation calls by moving their first instructions elsewhere, and
 * gives up on all but a few opcodes. Whatever the compiler's flags, this gives
 * `symbol` a lead-in that it can move, and then jumps to `body`. */
#if defined(__x86_64__)
#define SIM_HOOKABLE(symbol, body)                                             \
    static __typeof__(symbol)(body) __attribute__((used));                     \
    __asm__(".pushsection .text\n.p2align 4\n.globl " #symbol "\n"             \
            ".type " #symbol ", @function\n" #symbol ":\n"                     \
            ".rept 3\nmovl $0, %eax\n.endr\njmp " #body "\n"                   \
            ".size " #symbol ", . - " #symbol "\n.popsection")
#else
#define SIM_HOOKABLE(symbol, body)                                             \
    static __typeof__(symbol)(body);                                           \
    __typeof__(symbol) symbol __attribute__((alias(#body)))
#endif

/* Exports `body`, a function of this file, under another name as well. */
#define SIM_QUOTE(symbol) #symbol
#define SIM_ALIAS(symbol, body)                                                \
    SIM_EXPORT __typeof__(body)(symbol) __attribute__((alias(SIM_QUOTE(body))))

typedef struct {
    bool has[SIM_ID_LAST];
} sim_call_set_t;

/* Take the lock. The first time, they read the environment. */
void sim_lock(void);
sim_call_t sim_enter(sim_call_id_t id, const void *return_address);

void sim_unlock(void);
void sim_leave(const sim_call_t *call);

/* Drops the lock until something changes; anything may be gone afterwards.
 * Returns the error that should end the call, if there is one by then. */
CUresult sim_wait(const sim_call_t *call);
CUresult sim_wait_for_kernel(const sim_call_t *call);
void sim_wake(void);

const char *sim_call_name(sim_call_id_t id);
sim_call_set_t sim_call_set(const char *calls);
uint64_t sim_calls_made(const char *calls);
unsigned sim_calls_waiting(const char *calls);
void sim_calls_reset(void);
void sim_calls_block(const char *calls, bool block);

/* ---- rules.c ---- */

void sim_rule_add(const char *calls, uint64_t nth, uint64_t period, int error);
void sim_rules_clear(void);
CUresult sim_rules_apply(sim_call_id_t id);
const char *sim_rules_last_failed(void);

/* ---- caller.c ---- */

void sim_caller_select(const char *name);
bool sim_caller_is_selected(const void *return_address, bool hooked);

/* ---- settings.c ---- */

void sim_settings_load(void);
void sim_settings_set(const char *name, const char *value);

/* ---- report.c ---- */

SIM_PRINTF void sim_misuse(const char *format, ...);
SIM_PRINTF _Noreturn void sim_fatal(const char *format, ...);
void sim_hazard(cudasim_counter_t counter, const char *what);
const char *sim_last_misuse(void);

/* Zeroed memory. The simulator aborts if the heap is exhausted. */
void *sim_calloc(size_t count, size_t size) __attribute__((returns_nonnull));

/* ---- address.c ---- */

/* mmap() and munmap() that UCM's hooks do not see, as they do not see the real
 * driver's. The first returns NULL on failure. */
void *sim_raw_map(void *hint, size_t size, int prot, int flags, int fd);
void sim_raw_unmap(void *address, size_t size);

/* ---- handle.c ----
 * Streams, events and the like are given out as numbers that are never reused,
 * so the use of a dead one is always noticed. Only those of pools are reused.
 */

typedef enum {
    SIM_HANDLE_STREAM = 1,
    SIM_HANDLE_EVENT,
    SIM_HANDLE_GRAPH,
    SIM_HANDLE_VMM,
    SIM_HANDLE_POOL
} sim_handle_kind_t;

uintptr_t sim_handle_new(sim_handle_kind_t kind, void *object);
void sim_handle_delete(uintptr_t handle);

/* NULL, after reporting a misuse, if the handle is dead or of another kind. */
void *sim_handle_get(const sim_call_t *call, sim_handle_kind_t kind,
                     uintptr_t handle);

/* Iterates over live objects; start with *cursor at 0. NULL at the end. */
void *sim_handle_next(sim_handle_kind_t kind, size_t *cursor);

/* ---- pool.c ----
 * UCM does not hook the forms for the per-thread default stream. */

SIM_EXPORT __typeof__(cuMemAllocAsync) cuMemAllocAsync_ptsz;
SIM_EXPORT __typeof__(cuMemAllocFromPoolAsync) cuMemAllocFromPoolAsync_ptsz;
SIM_EXPORT __typeof__(cuMemFreeAsync) cuMemFreeAsync_ptsz;

/* ---- controls.c ---- */

extern SIM_EXPORT const cudasim_t cudasim_controls;

/* ---- device.c ---- */

SIM_EXPORT sim_nvml_enter_t cudasim_nvml_enter;

/* Return -1 for an ordinal that does not exist, or a device that is hidden. */
int sim_device_from_ordinal(int ordinal);
int sim_device_to_ordinal(int device);

/* The status of the call, or else whether the ordinal exists. */
CUresult sim_device_check(const sim_call_t *call, CUdevice ordinal);

bool sim_device_reaches(int device, int other);
void sim_shutdown(void);

/* ---- context.c ---- */

CUresult sim_context_current(sim_context_t **ctx_p);

/* The context that owns what is allocated or opened in `ctx`. */
sim_context_t *sim_context_owner(sim_context_t *ctx);

/* NULL stands for the current context. */
CUresult sim_context_get(const sim_call_t *call, CUcontext handle,
                         sim_context_t **ctx_p);

static inline size_t sim_round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

#endif
