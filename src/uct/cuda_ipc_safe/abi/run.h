/* SPDX-License-Identifier: BSD-3-Clause
 * What ucx-cuda-safe, its preload library and the module agree on. */
#ifndef CIS_ABI_RUN_H
#define CIS_ABI_RUN_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The UCX 1.x series that the module serves. configure reads these lines. */
#define CIS_UCX_OLDEST 16
#define CIS_UCX_NEWEST 23

#define CIS_MODULE_NAME "cudaipcsafe"

/* `ucx-cuda-safe run` sets it to one of the first two words, and may add the
 * others. The second says that stock's name in UCX_TLS is stock's alone. A name
 * in UCX_ would earn a warning where the module stays out. */
#define CIS_RUN_VARIABLE   "CUDA_SAFE_RUN"
#define CIS_RUN_REPLACE    "replace"
#define CIS_RUN_BESIDE     "beside"
#define CIS_RUN_KEEP_STOCK "keep-stock"
#define CIS_RUN_REQUIRE    "require"

/* From a module file, whose jobs have not asked for CUDA in their UCX_TLS. */
#define CIS_RUN_SITE "site"

/* Under `doctor -- COMMAND`, the first names a file for the preload library's
 * report, and the module sets the second to a list of transports from the
 * program that leaves IPC out. */
#define CIS_REPORT_VARIABLE    "CIS_DOCTOR_REPORT"
#define CIS_EXCLUSION_VARIABLE "CIS_DOCTOR_EXCLUSION"

/* What such a program's user can do. */
#define CIS_DENIAL_REMEDY                                                      \
    "export UCX_TLS=^cuda_ipc before ucx-cuda-safe, which then excludes "      \
    "stock alone"
#define CIS_OMISSION_REMEDY "add cuda_ipc to that list"

/* Adds the transport to the UCX whose libucs holds the address, or says why
 * not. Any thread may call it, any number of times. */
#define CIS_ATTACH_SYMBOL "cuda_ipc_safe_attach"
typedef void cis_attach_t(const void *in_libucs);

static inline bool cis_run_asks(const char *word)
{
    const char *words = getenv(CIS_RUN_VARIABLE);

    return words != NULL && strstr(words, word) != NULL;
}

/* Says, once, why the transport is not there. UCX's log may be out of reach. */
static inline void cis_run_stay_out(const char *why)
{
    static atomic_flag said = ATOMIC_FLAG_INIT;

    if (cis_run_asks(CIS_RUN_REQUIRE)) {
        fprintf(stderr, "cuda_ipc_safe is required, but disabled: %s\n", why);
        _exit(125);
    }
    if (!atomic_flag_test_and_set(&said)) {
        fprintf(stderr, "cuda_ipc_safe is disabled: %s\n", why);
    }
}

#endif
