/* SPDX-License-Identifier: BSD-3-Clause
 * The table of hooks. A function is patched only once, and each UCX of a
 * process has a module of its own, so they all use the table of the one that
 * was loaded first. The doctor reads it too.
 */

#ifndef CIS_HOOK_TABLE_H
#define CIS_HOOK_TABLE_H

#include <cuda.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* The table's symbol. It changes whenever a type in this file does. */
#define CIS_HOOK_TABLE      cuda_ipc_safe_hooks_2
#define CIS_HOOK_TABLE_NAME "cuda_ipc_safe_hooks_2"

/* One for each UCX that a process may have. */
#define CIS_MAX_LISTENERS 8

typedef enum {
    CIS_CALL_DESTROY,       /* Its argument is a context. */
    CIS_CALL_DETACH,        /* A context. */
    CIS_CALL_DESTROY_GREEN, /* A green context. */
    CIS_CALL_RESET,         /* A device. */
    CIS_CALL_RELEASE,       /* A device. */
    CIS_CALL_FREE           /* An address. */
} cis_call_kind_t;

typedef struct {
    cis_call_kind_t kind;
    uintptr_t argument;
    bool is_ours; /* Some copy of the module makes it, and may hold a mutex. */
} cis_hooked_call_t;

/* A listener's own references to contexts. They start as NULL. */
typedef struct {
    void *ending;
    void *released;
} cis_call_state_t;

/* A copy of the module, as the copy that has set the hooks calls it. */
typedef struct {
    bool (*is_calling)(void);
    void (*before)(const cis_hooked_call_t *call, cis_call_state_t *state);
    void (*after)(const cis_hooked_call_t *call, const cis_call_state_t *state,
                  CUresult result);
} cis_listener_ops_t;

typedef enum {
    CIS_HOOKS_UNTRIED,
    CIS_HOOKS_SET,
    CIS_HOOKS_TURNED_OFF,
    CIS_HOOKS_IMPOSSIBLE
} cis_hooks_state_t;

/* Written under its mutex. A listener is there before count includes it. */
typedef struct {
    pthread_mutex_t mutex;
    cis_hooks_state_t state;
    char failure[160]; /* Why they are not set. */
    bool lacks_free;   /* They are set, but for that of CIS_CALL_FREE. */
    atomic_uint count;
    const cis_listener_ops_t *listeners[CIS_MAX_LISTENERS];
} cis_hook_table_t;

#endif
