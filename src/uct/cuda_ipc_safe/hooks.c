/* SPDX-License-Identifier: BSD-3-Clause
 * Hooks on the driver's calls that end a context or free memory.
 */

#include "hooks.h"

#include "abi/imports.h"
#include "abi/loaded.h"
#include "abi/series.h"
#include "abi/stock_md.h"
#include "cuda/context.h"
#include "runtime.h"

#include <ucm/api/ucm.h>
#include <ucs/debug/log_def.h>

#include <dlfcn.h>
#include <stdio.h>

/* NOLINTNEXTLINE(misc-use-internal-linkage) */
__attribute__((visibility("default"))) cis_hook_table_t CIS_HOOK_TABLE = {
    .mutex = PTHREAD_MUTEX_INITIALIZER};

static cis_hook_table_t *table;

/* Each takes a device, a handle or an address first, and a free a stream too.
 * All of those are passed in integer registers. */
typedef CUresult (*cis_original_t)(uintptr_t argument, uintptr_t stream);

static CUresult intercept(cis_call_kind_t kind, cis_original_t original,
                          uintptr_t argument, uintptr_t stream)
{
    cis_hooked_call_t call = {.kind = kind, .argument = argument};
    cis_call_state_t states[CIS_MAX_LISTENERS] = {{NULL}};
    unsigned count                             = table->count;
    CUresult result;

    for (unsigned i = 0; i < count; ++i) {
        call.is_ours |= table->listeners[i]->is_calling();
    }

    for (unsigned i = 0; i < count; ++i) {
        table->listeners[i]->before(&call, &states[i]);
    }

    result = original(argument, stream);
    for (unsigned i = 0; i < count; ++i) {
        table->listeners[i]->after(&call, &states[i], result);
    }

    return result;
}

/* A later UCM may hook the last one itself, so it may fail. */
#define CIS_HOOKED_CALLS(X)                                                    \
    X(cuCtxDestroy, CIS_CALL_DESTROY)                                          \
    X(cuCtxDestroy_v2, CIS_CALL_DESTROY)                                       \
    X(cuCtxDetach, CIS_CALL_DETACH)                                            \
    X(cuGreenCtxDestroy, CIS_CALL_DESTROY_GREEN)                               \
    X(cuDevicePrimaryCtxReset, CIS_CALL_RESET)                                 \
    X(cuDevicePrimaryCtxReset_v2, CIS_CALL_RESET)                              \
    X(cuDevicePrimaryCtxRelease, CIS_CALL_RELEASE)                             \
    X(cuDevicePrimaryCtxRelease_v2, CIS_CALL_RELEASE)                          \
    X(cuMemFreeAsync_ptsz, CIS_CALL_FREE)

#define CIS_DEFINE_HOOK(name, call)                                            \
    static cis_original_t original_##name;                                     \
    static CUresult hook_##name(uintptr_t argument, uintptr_t stream)          \
    {                                                                          \
        return intercept(call, original_##name, argument, stream);             \
    }

#define CIS_LIST_HOOK(name, call) {#name, call, hook_##name, &original_##name},

CIS_HOOKED_CALLS(CIS_DEFINE_HOOK)

static cis_hooks_state_t patch_all(void)
{
    static const struct {
        const char *name;
        cis_call_kind_t call;
        cis_original_t hook;
        cis_original_t *original;
    } hooks[] = {CIS_HOOKED_CALLS(CIS_LIST_HOOK)};

    if (!cis_abi_series->may_patch()) {
        snprintf(table->failure, sizeof(table->failure),
                 "UCX_MEM_EVENTS or UCX_MEM_CUDA_HOOK_MODE turns hooks off");
        return CIS_HOOKS_TURNED_OFF;
    }

    for (size_t i = 0; i < ucs_static_array_size(hooks); ++i) {
        /* An older driver lacks some, and then nobody calls them. */
        void *function = dlsym(cis_driver.library, hooks[i].name);

        if ((function == NULL) ||
            (cis_abi_series->patch(function, (void *)hooks[i].hook,
                                   hooks[i].name,
                                   (void **)hooks[i].original) == UCS_OK)) {
            continue;
        }

        if (hooks[i].call == CIS_CALL_FREE) {
            table->lacks_free = true;
        } else {
            snprintf(table->failure, sizeof(table->failure),
                     "this UCX cannot hook this driver's %s", hooks[i].name);
            return CIS_HOOKS_IMPOSSIBLE;
        }
    }

    return CIS_HOOKS_SET;
}

static bool find_table(const void *address, void *unused)
{
    table = cis_loaded_symbol(address, CIS_HOOK_TABLE_NAME);
    return table != NULL;
}

#define CIS_LIBUCM_MARK "ucm_set_event_handler"

#define CIS_EVENTS (UCM_EVENT_MEM_TYPE_ALLOC | UCM_EVENT_MEM_TYPE_FREE)

static void on_event(ucm_event_type_t type, ucm_event_t *event, void *arg)
{
    uintptr_t address = (uintptr_t)event->mem_type.address;

    if (event->mem_type.mem_type == UCS_MEMORY_TYPE_HOST) {
        return;
    }

    if (type == UCM_EVENT_MEM_TYPE_FREE) {
        /* First, since stock may unmap something in this thread. */
        cis_stock_md_before_free(address, event->mem_type.size);

        /* UCM gives no type only for cuMemUnmap. */
        if (event->mem_type.mem_type == UCS_MEMORY_TYPE_UNKNOWN) {
            cis_runtime_before_unmap(address, event->mem_type.size);
        }

        cis_runtime_before_free(address, event->mem_type.size);
    } else {
        cis_runtime_after_allocation(address, event->mem_type.size);
    }
}

/* Of the UCM that reports frees to us, if that is another UCX's. */
static __typeof__(ucm_unset_event_handler) *unset_in_other;

/* UCM holds its lock for reading from before it reports a free until the driver
 * has returned. Removing a handler, even from no event, takes it for writing.
 */
static void await_frees(void)
{
    if (unset_in_other != NULL) {
        unset_in_other(0, on_event, NULL);
    } else {
        ucm_unset_event_handler(0, on_event, NULL);
    }
}

static bool subscribe_to_other(const void *address, void *unused)
{
    __typeof__(ucm_set_event_handler) *set =
        cis_loaded_symbol(address, CIS_LIBUCM_MARK);

    if ((set == NULL) || (set(CIS_EVENTS, 0, on_event, NULL) != UCS_OK)) {
        return false;
    }

    unset_in_other = cis_loaded_symbol(address, "ucm_unset_event_handler");
    return true;
}

/* Subscribing succeeds without UCM's module for CUDA too, and before UCX 1.18
 * that module misses cuMemUnmap. So look for its hooks by name. */
static bool hooks_every_free(const void *in_libucm)
{
    return cis_loaded_above(in_libucm, CIS_LIBUCM_MARK, "ucm_cuMemUnmap") &&
           cis_loaded_above(in_libucm, CIS_LIBUCM_MARK, "ucm_cuMemFreeAsync");
}

/* UCM cannot patch a function twice, so only one of a process's copies sees
 * frees. It is for good: removing a handler waits for every free in progress.
 * Returns whether UCM, where it may patch, will report them all. */
static bool subscribe(void)
{
    if (ucm_set_event_handler(CIS_EVENTS, 0, on_event, NULL) == UCS_OK) {
        return hooks_every_free(
            (const void *)CIS_ABI_IMPORTED(ucm_set_event_handler));
    }

    return cis_abi_series->may_patch() &&
           cis_loaded_each(subscribe_to_other, NULL) &&
           hooks_every_free((const void *)unset_in_other);
}

static void set_once(void)
{
    static const cis_listener_ops_t ours = {
        cis_ctx_is_releasing, cis_runtime_before_call, cis_runtime_after_call};
    const char *failure = "the process has too many copies of UCX";
    bool sees_frees     = subscribe();

    if (!cis_loaded_each(find_table, NULL)) {
        table = &CIS_HOOK_TABLE;
    }

    pthread_mutex_lock(&table->mutex);
    if (table->state == CIS_HOOKS_UNTRIED) {
        table->state = patch_all();
    }

    if (table->count < CIS_MAX_LISTENERS) {
        table->listeners[table->count] = &ours;
        ++table->count;
        failure = (table->state == CIS_HOOKS_SET) ? NULL : table->failure;
    }

    sees_frees = sees_frees && cis_abi_series->may_patch() &&
                 (failure == NULL) && !table->lacks_free;
    pthread_mutex_unlock(&table->mutex);
    if (!sees_frees) {
        ucs_debug("cuda_safe: some frees may go unreported; the periodic check "
                  "will find them");
    }

    cis_runtime_note_hooks(failure, sees_frees, await_frees);
}

void cis_hooks_set(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, set_once);
}
