/* SPDX-License-Identifier: BSD-3-Clause
 * Giving back the pins that a peer waits for.
 */

#include "release.h"

#include "base/process.h"
#include "finish.h"
#include "ifaces.h"
#include "submit.h"

#include <limits.h>

static unsigned left_by(const cis_op_t *op)
{
    if ((op->pin == NULL) ||
        (cis_mapping_validity(op->pin, op->registration) == CIS_VALID)) {
        return 0;
    }

    return ((op->pin->words != NULL) &&
            (cis_registration_validity(op->pin->words, op->registration) ==
             CIS_INVALIDATING))
               ? (CIS_LEFT_PINS | CIS_LEFT_DRAIN)
               : CIS_LEFT_PINS;
}

static unsigned left_in(const cis_peer_queue_t *queue)
{
    unsigned left = 0;

    for (const cis_batch_t *batch = queue->oldest; batch != NULL;
         batch                    = batch->next) {
        for (const cis_op_t *op = batch->ops; op != NULL; op = op->next) {
            left |= left_by(op);
        }
    }

    return left;
}

static unsigned release_queue(cis_peer_queue_t *queue)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    unsigned left;

    cis_peer_queue_drop_invalid(queue);
    left = left_in(queue);
    if (left == 0) {
        return 0;
    }

    queue->is_doubtful = true;
    if ((cis_process.settings.close != CIS_CLOSE_BACKGROUND) ||
        !cis_process.has_hooks) {
        return left & CIS_LEFT_DRAIN;
    }

    cis_peer_queue_finish(queue, &scope, UINT_MAX, NULL);
    cis_scope_leave(&scope);
    return left_in(queue);
}

/* Its holder may be behind a kernel, waiting for the worker, or hold it nearly
 * always. */
static bool lock_soon(pthread_mutex_t *mutex)
{
    const struct timespec until = cis_realtime_in(1000000);

    return pthread_mutex_timedlock(mutex, &until) == 0;
}

unsigned cis_release_pins(void)
{
    cis_peer_queue_t *queue, *next;
    unsigned left = 0;

    cis_ifaces_for_each (iface) {
        if (!lock_soon(&iface->mutex)) {
            left |= CIS_LEFT_PINS | CIS_LEFT_DRAIN;
            continue;
        }

        ucs_list_for_each_safe (queue, next, &iface->active, active_link) {
            left |= release_queue(queue);
        }

        cis_iface_queue_wake_if_due(iface);
        cis_iface_queue_leave(iface);
    }

    return left;
}
