/* SPDX-License-Identifier: BSD-3-Clause
 * Signalling an event descriptor when a stream has done its present work.
 */
#include "wakeup.h"

#include <sys/eventfd.h>

/* Under the lock. */
static UCS_LIST_HEAD(wakers);
static uintptr_t last_id;

static void CUDA_CB wake(CUstream stream, CUresult result, void *id)
{
    cis_waker_t *waker;

    cis_lock();
    ucs_list_for_each (waker, &wakers, link) {
        if (waker->id == (uintptr_t)id) {
            waker->pending = false;
            eventfd_write(waker->fd, 1);
            break;
        }
    }
    cis_unlock();
}

bool cis_waker_arm(cis_waker_t *waker, CUstream stream, int fd)
{
    if (waker->id == 0) {
        cis_lock();
        waker->id = ++last_id;
        waker->fd = fd;
        ucs_list_add_tail(&wakers, &waker->link);
        cis_unlock();
    }

    if (atomic_exchange(&waker->pending, true)) {
        return true;
    }

    /* Unlike a host function, this kind of callback runs after a fault too. */
    if (CIS_CU(StreamAddCallback, stream, wake, (void *)waker->id, 0) !=
        CUDA_SUCCESS) {
        waker->pending = false;
        return false;
    }

    return true;
}

void cis_waker_cleanup(cis_waker_t *waker)
{
    if (waker->id != 0) {
        cis_lock();
        ucs_list_del(&waker->link);
        cis_unlock();
    }
}
