/* SPDX-License-Identifier: BSD-3-Clause
 * The driver calls that we ship, from the lists that load them. */

#ifndef CONTRACT_USED_CALLS_H
#define CONTRACT_USED_CALLS_H

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *name;   /* As it is looked up; NULL ends a list */
    int version;        /* With which it is looked up */
    const char *symbol; /* What cuda.h means by that name */
} used_call_t;

extern const used_call_t module_calls[], probe_calls[];

#ifdef __cplusplus
}
#endif

#endif
