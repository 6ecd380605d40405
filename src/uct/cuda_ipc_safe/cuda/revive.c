/* SPDX-License-Identifier: BSD-3-Clause
 * Starting a primary context, and releasing it.
 */
#include "revive.h"

#include "base/process.h"
#include "ctx_list.h"
#include "scope.h"

#include <string.h>

/* Under the lock. A reset leaves a retain in place, so they add up. */
static unsigned retains[64];

/* The thread may be capturing a graph on another device. */
static bool retain(int device)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUcontext handle;
    CUresult result;

    cis_scope_relax(&scope);
    result = CIS_CU(DevicePrimaryCtxRetain, &handle, device);
    cis_scope_leave(&scope);
    return cis_driver_log("starting a context", result) == CUDA_SUCCESS;
}

cis_ctx_t *cis_revive(int device)
{
    cis_ctx_t *ctx = cis_ctx_pick(device, NULL);
    bool is_kept;

    if ((ctx != NULL) || ((size_t)device >= ucs_static_array_size(retains)) ||
        !retain(device)) {
        return ctx;
    }

    cis_lock();
    is_kept = cis_process.running;
    retains[device] += is_kept;
    cis_unlock();
    if (!is_kept) {
        cis_ctx_release_primary(device);
    }

    return cis_ctx_pick(device, NULL);
}

void cis_revive_undo(void)
{
    unsigned counts[ucs_static_array_size(retains)];

    cis_lock();
    memcpy(counts, retains, sizeof(counts));
    memset(retains, 0, sizeof(retains));
    cis_unlock();

    /* The hooks must see it like the application's: it may be the last. */
    for (int device = 0; device < (int)ucs_static_array_size(counts);
         ++device) {
        while (counts[device]-- > 0) {
            CIS_CU_RELEASE(DevicePrimaryCtxRelease, device);
        }
    }
}
