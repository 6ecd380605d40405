/* SPDX-License-Identifier: BSD-3-Clause
 * Starting a primary context, and releasing it.
 */
#include "revive.h"

#include "base/process.h"
#include "ctx_list.h"

/* Under the lock. A reset leaves a retain in place, so they add up. */
static unsigned domains, retains;
static int revived;

cis_ctx_t *cis_revive_unless_any(int device)
{
    cis_ctx_t *ctx = cis_ctx_pick(CIS_ANY_DEVICE, NULL);
    CUcontext handle;

    if (ctx != NULL) {
        return ctx;
    }

    cis_lock();
    if (domains == 0) {
        cis_unlock();
        return NULL; /* Nothing would release it. */
    }

    if (retains++ == 0) {
        revived = device;
    }
    device = revived;
    cis_unlock();

    if (cis_driver_log("starting a context",
                       CIS_CU(DevicePrimaryCtxRetain, &handle, device)) ==
        CUDA_SUCCESS) {
        return cis_ctx_pick(device, NULL);
    }

    cis_lock();
    --retains;
    cis_unlock();
    return NULL;
}

void cis_revive_enter(void)
{
    cis_lock();
    ++domains;
    cis_unlock();
}

void cis_revive_leave(void)
{
    unsigned count;
    int device;

    cis_lock();
    count  = (--domains == 0) ? retains : 0;
    device = revived;
    retains -= count;
    cis_unlock();

    /* The hooks must see it as they see the application's: it may be the last.
     */
    while (count-- > 0) {
        CIS_CU_RELEASE(DevicePrimaryCtxRelease, device);
    }
}
