/* SPDX-License-Identifier: BSD-3-Clause
 * Signalling an event descriptor when a stream has done its present work.
 *
 * The driver calls back on its own thread, maybe after the waker is gone, and
 * maybe never if the context ends. So the callback gets a number to look up,
 * not a pointer. One thread owns a waker; a zeroed one is ready.
 */
#ifndef CIS_WAKEUP_H
#define CIS_WAKEUP_H

#include "cuda/driver.h"

#include <ucs/datastruct/list.h>

#include <stdatomic.h>

typedef struct {
    uintptr_t id; /* 0 until it is first used. */
    int fd;
    /* The callback clears it before it signals. An owner that has emptied the
     * descriptor and then finds it set is therefore sure of a signal. */
    atomic_bool pending;
    ucs_list_link_t link;
} cis_waker_t;

/* In the stream's context. Adds a callback unless one is pending. */
bool cis_waker_arm(cis_waker_t *waker, CUstream stream, int fd);

/* After this, the descriptor may be closed. */
void cis_waker_cleanup(cis_waker_t *waker);

#endif
