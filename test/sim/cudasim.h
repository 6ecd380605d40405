/* SPDX-License-Identifier: BSD-3-Clause
 * The controls of the simulated CUDA driver, for tests and benchmarks.
 *
 * Nothing links against the simulator. A test calls cudasim_find(), which
 * answers NULL on a real driver, so one binary serves both. Every control acts
 * on the calling process alone unless it says otherwise, may be called from any
 * thread, works before cuInit(), and is not counted as a driver call. A name
 * or value that a control does not know aborts the process, so that a typing
 * mistake cannot make a check pass.
 *
 * WORLDS. Processes share devices when CUDASIM_WORLD names the same directory.
 * An empty directory is a fresh world. contrib/sim makes one; a fixture gets a
 * private one with mkdtemp() (best inside $CUDASIM_WORLD, which contrib/sim
 * removes whatever happens), passes it to the children that it execs, and
 * removes it with its files afterwards. The files "misuse" and "hazards" in it
 * get one line per report from any of its processes, and exist only then.
 * cuInit() joins the world; it opens two descriptors and starts one thread.
 *
 * SETTINGS come from the environment as CUDASIM_<NAME>, or from set("<NAME>").
 * They belong to a process: give all processes of a node the same DEVICES and
 * CAPACITY. Those marked * must not change after cuInit().
 *
 *   DEVICES*   2      devices per node, 0 to 16; CUDA_VISIBLE_DEVICES selects
 *                     among them by index or UUID
 *   CAPACITY   16G    bytes per device (suffix K, M or G). Memory is taken in
 *                     units of 2 MiB; contexts take none
 *   VERSION*   13000  driver version. Batch copy: none below 12080, nine
 *                     arguments from 12080, also eight from 13000
 *                     Below 13000, a lookup for a later version succeeds
 *   CAPABILITY 90     compute capability, as 10 * major + minor
 *   NODE*      0      simulated node, 0 to 7. Each has its own devices. UCX's
 *                     own idea of the host does not change
 *   PID*       0      not 0: stands in for the process's PID number. A plain
 *                     handle opens across PID namespaces, but gives error 201
 *                     if its exporter has the importer's number
 *   ADDRESS_SPACE*    bytes of addresses for a process's allocations and
 *                     reservations; plain and pool imports get as much again.
 *                     By default 8 times CAPACITY, and at least 128G
 *   INTEGRATED 0      not 0: devices say that they are integrated, and
 *                     cuMemGetInfo() reports at most this many bytes free
 *   SHARED_PCI* 0     1: devices 0 and 1 have one PCI address, as have 2 and 3
 *   NO_PEERS          device pairs without peer access, "0-1,2-3" or "all"
 *   DROP_READS        pairs as above: one's copies read CUDASIM_POISON from
 *                     the other's memory, and report success
 *   DROP_WRITES       pairs as above: one's writes to the other's memory vanish
 *   PEER_LIMIT 8      peer devices per device, over the whole node
 *   NVLINKS    18     links that NVML reports
 *   NO_NVLINK         pairs as above that none of those links joins, as where
 *                     bridges join cards two by two
 *   CLUSTER    0      multi-node fabric of this node; 0 is none
 *   CLIQUE     0      partition of that fabric
 *   IMEX       0      1: this process may create and import fabric handles
 *   DENY_LEGACY 0     1: IS_LEGACY_CUDA_IPC_CAPABLE is false although IPC
 *                     works, as in some real drivers
 *   DENY_MAPPING 0    1: no address has the MAPPING_* attributes: they read as
 *                     0, and cuPointerGetAttribute() fails
 *   DENY_RANGE 0      1: the same for the RANGE_* attributes
 *   SAME_HANDLE 0     1, in the exporter: a plain handle names only a process
 *                     and an address. A successor gets an identical one, which
 *                     opens the old mapping while that is open, and otherwise
 *                     the latest export there
 *   POOL_FIRST 0      1: a pool's pointers cannot be exported until it has been
 *   GREEN_SHARES* 1   what is allocated or opened in a green context belongs to
 *                     the primary one, and outlives it; 0: it is its own
 *   WHOLE_PARAMS 0    1: a launch of the module's kernel with only some of its
 *                     parameter bytes gives CUDA_ERROR_INVALID_VALUE
 *   STALE      poison a copy through a mapping whose exporter freed it or died:
 *                     "poison" reads CUDASIM_POISON, drops writes and reports
 *                     success; "fault" raises a sticky error
 *   CLOSE_BLOCKS 0    1: while a close, unmap or set-access waits for a kernel,
 *                     every call of the other threads waits too, except those
 *                     on devices and on the context stack
 *   LOAD_BLOCKS 1     the same while a module load waits for a kernel
 *   UNMAP_WAITS 1     0: cuMemUnmap() does not wait for kernels
 *   MPS        0      1: devices say that they are under MPS
 *   BAD_JIT    0      1: the module's kernel runs, and copies nothing
 *   STEPPED    0      1: nothing runs in the background; see step()
 *   QUERIES    2      pending work runs inside the nth query of its stream or
 *                     event; 0 is never
 *   CALLER            count, fail and block only calls made from a shared
 *                     object (or program) whose file name contains this.
 *                     UCM's hooks are looked through, but a call that another
 *                     object's hook passes on counts as that object's
 *   FAIL              "CALLS:NTH:PERIOD:ERROR" adds a rule, as fail() does;
 *                     ERROR is a number; rules are separated by ';'
 *   MISUSE     log    "log": print it and fail contrib/sim; "abort": also dump
 *                     core; "expect": only count it
 *   REPORT     0      1: at exit, print one line on stderr, "cudasim[PID]:"
 *                     and name=value for every counter below (lower case, no
 *                     prefix), "calls", and each call that was made
 *
 * With CUDASIM_HIDE set in the environment, cudasim_find() answers NULL, so
 * tests take the paths that they take on a GPU. kernels.h has kernels for them.
 *
 * ucm_bistro_patch() can hook the calls that allocate or free, and those that
 * end a context. Each version of those is a function of its own, as is
 * cuMemFreeAsync_ptsz(). cudaDeviceReset() calls cuDevicePrimaryCtxReset_v2().
 *
 * CALLS are named without a version suffix ("cuIpcOpenMemHandle",
 * "nvmlDeviceGetGpuFabricInfoV"). Where a control takes `calls`, that is a list
 * with commas, in which "*" is every call and "-name" takes one out again:
 * "*,-cuEventQuery,-cuStreamQuery".
 */

#ifndef CUDASIM_H
#define CUDASIM_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every byte read through a stale mapping. */
#define CUDASIM_POISON 0xdb

typedef enum {
    /* Objects that are alive now. */
    CUDASIM_CONTEXTS,     /* User contexts and active primary ones */
    CUDASIM_PRIMARY_REFS, /* Retains not yet released, on all devices */
    CUDASIM_STREAMS,
    CUDASIM_EVENTS,
    CUDASIM_ALLOCATIONS,      /* Own memory: plain, pool and managed */
    CUDASIM_HOST_ALLOCATIONS, /* Pinned or registered */
    CUDASIM_IPC_MAPPINGS,     /* However often each was opened */
    CUDASIM_VMM_HANDLES,      /* Creates, imports and retains not released */
    CUDASIM_VMM_MAPPINGS,
    CUDASIM_VMM_RESERVATIONS,
    CUDASIM_POOLS,          /* Created or imported; not the default ones */
    CUDASIM_POOL_IMPORTS,   /* Imported pointers */
    CUDASIM_IMPORTED_BYTES, /* Mapped from other processes, of all kinds */
    CUDASIM_PENDING_COPIES,
    CUDASIM_PENDING_CALLBACKS,

    /* Totals, since the start or reset(). */
    CUDASIM_CONTEXTS_CREATED,
    CUDASIM_BYTES_IMPORTED,       /* Copied from or to an imported mapping */
    CUDASIM_BYTES_HOST,           /* Other copies with host memory at an end */
    CUDASIM_BYTES_LOCAL,          /* Copied within own device memory */
    CUDASIM_BYTES_ALLOCATED,      /* Device memory of all kinds */
    CUDASIM_BYTES_HOST_ALLOCATED, /* Pinned or registered */
    CUDASIM_PEAK_IMPORTED_BYTES,  /* The most that IMPORTED_BYTES has been */
    CUDASIM_INJECTED,             /* Calls failed by a rule */
    CUDASIM_MISUSES,

    /* Hazards: undefined in CUDA, but routine in stock UCX or beyond the
     * importer's control. They fail nothing unless a test looks. */
    CUDASIM_FREED_WHILE_IMPORTED, /* In the exporter; legacy IPC and pools */
    CUDASIM_STALE_COPIES,         /* In the importer; see STALE */

    CUDASIM_COUNTER_LAST
} cudasim_counter_t;

typedef enum {
    CUDASIM_HOLD_ALL,
    CUDASIM_HOLD_IMPORTED /* Leaves UCX's staging copies running */
} cudasim_hold_t;

typedef struct cudasim {
    /* Changes a setting; see the table above. */
    void (*set)(const char *name, const char *value);

    /* ---- Observing ---- */

    uint64_t (*counter)(cudasim_counter_t counter);

    /* How often these calls were made, failed ones included. Obeys CALLER. */
    uint64_t (*calls)(const char *calls);

    /* Zeroes the call counts and the totals. */
    void (*reset)(void);

    /* Bytes occupied on a device of this node by all processes, after taking
     * back what dead ones held. `device` ignores CUDA_VISIBLE_DEVICES. Needs
     * cuInit() but no context. */
    uint64_t (*device_used)(int device);

    /* The latest misuse, or "". Valid until the next one. */
    const char *(*last_misuse)(void);

    /* ---- Failing ---- */

    /* Adds a rule: counting `calls` together from now, the `nth` (from 1)
     * answers `error`, a CUresult, and so does every `period`th after it.
     * Period 0 is once, 1 is always. A failed call has no other effect: a
     * failed close leaves the mapping open. NVML answers NVML_ERROR_UNKNOWN.
     * Obeys CALLER. At most 16 rules. */
    void (*fail)(const char *calls, uint64_t nth, uint64_t period, int error);

    /* Removes all rules. */
    void (*fail_clear)(void);

    /* The call that a rule failed last, or "". */
    const char *(*last_failed)(void);

    /* A GPU fault, in place of the `nth` asynchronous copy to run from now, or
     * at once if `nth` is 0. All pending work is dropped, and until the process
     * ends every call answers `error`, except those on devices and on the
     * context stack. */
    void (*fault)(uint64_t nth, int error);

    /* Shuts the driver down, as exit() does: pending work is dropped and every
     * later call answers CUDA_ERROR_DEINITIALIZED. */
    void (*shutdown)(void);

    /* ---- Time ----
     * A copy never runs inside the call that posts it. It runs a little later
     * on the driver's thread, or inside a query or a wait. Events and callbacks
     * are not held themselves: they wait for the copies in front of them. */

    /* Keeps asynchronous copies pending, present and future ones. A wait for
     * one blocks until another thread lets it go. Calls without a stream, such
     * as cuMemcpyDtoH(), still work. */
    void (*hold)(cudasim_hold_t what);

    /* Ends the hold. */
    void (*release)(void);

    /* Runs up to `count` pending copies now, held or not, oldest first, and
     * returns how many ran. Each copy of a batch counts as one. Callbacks that
     * become due are left to the driver's thread.
     *
     * With STEPPED, copies run only here, in a wait, or as QUERIES says. Then
     * posting, recording, querying and stepping make no system call and, once
     * the queues have grown, no heap allocation; the price is that a copy does
     * not notice that its exporter has died. */
    uint64_t (*step)(uint64_t count);

    /* A kernel of the application that runs between these two. Meanwhile
     * cuIpcCloseMemHandle(), cuMemUnmap(), cuMemSetAccess(), cuMemFreeHost(),
     * cuModuleLoadData(), cuCtxSynchronize() and, except for pool memory,
     * cuMemFree() block, whoever calls them. Copies go on, but see
     * CLOSE_BLOCKS, LOAD_BLOCKS and UNMAP_WAITS. A launch of "spin" has the
     * same effect. */
    void (*kernel_begin)(void);
    void (*kernel_end)(void);

    /* Makes `calls` block on entry until they are unblocked. Obeys CALLER. */
    void (*block)(const char *calls);
    void (*unblock)(const char *calls);

    /* How many threads are blocked in `calls` now: by block(), by the kernel,
     * or waiting for held work. */
    unsigned (*waiting)(const char *calls);
} cudasim_t;

/* The controls, or NULL if libcuda.so.1 is missing or real. Loads the driver
 * for good, but does not initialise it. */
static inline const cudasim_t *cudasim_find(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);

    return (driver && !getenv("CUDASIM_HIDE"))
               ? (const cudasim_t *)dlsym(driver, "cudasim_controls")
               : NULL;
}

#ifdef __cplusplus
}
#endif

#endif
