/* SPDX-License-Identifier: BSD-3-Clause
 * Giving back the pins that a peer waits for.
 */
#include "release.h"
#include "finish.h"
#include "submit.h"

#include <limits.h>

/* Taken before an iface's mutex. */
static pthread_mutex_t ifaces_lock = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(ifaces);

static _Atomic(bool (*)(void)) others;

void cis_release_also(bool (*release_others)(void))
{
    others = release_others;
}

static bool holds_up_a_peer(const cis_peer_queue_t *queue)
{
    bool holds_up = false;

    for (const cis_batch_t *batch = queue->oldest; batch != NULL;
         batch                    = batch->next) {
        for (const cis_op_t *op = batch->ops; op != NULL; op = op->next) {
            holds_up |=
                (op->pin != NULL) &&
                (cis_pin_state(op->pin, cis_op_end(op)) & CIS_BINDING_REVOKED);
        }
    }

    return holds_up;
}

/* Whether to look again. The worker asks only about primary contexts. */
static bool release_queue(cis_peer_queue_t *queue)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    cis_peer_queue_drop_revoked(queue);
    if ((cis_process.settings.close != CIS_CLOSE_BACKGROUND) ||
        !holds_up_a_peer(queue)) {
        return false;
    }

    cis_peer_queue_finish(queue, &scope, UINT_MAX, NULL);
    cis_scope_leave(&scope);
    return holds_up_a_peer(queue) &&
           cis_ctx_is_primary(queue->oldest->stream->ctx);
}

static bool release_pins(void)
{
    cis_peer_queue_t *queue, *next;
    cis_iface_queue_t *iface;
    bool (*release_others)(void) = others;
    bool again                   = (release_others != NULL) && release_others();

    pthread_mutex_lock(&ifaces_lock);
    ucs_list_for_each (iface, &ifaces, link) {
        /* Its thread may be waiting for the worker. */
        if (pthread_mutex_trylock(&iface->mutex) != 0) {
            again = true;
            continue;
        }

        ucs_list_for_each_safe (queue, next, &iface->active, active_link) {
            again |= release_queue(queue);
        }

        cis_iface_queue_wake_if_due(iface);
        cis_iface_queue_leave(iface);
    }
    pthread_mutex_unlock(&ifaces_lock);
    return again;
}

void cis_release_watch(cis_iface_queue_t *iface)
{
    pthread_mutex_lock(&ifaces_lock);
    ucs_list_add_tail(&ifaces, &iface->link);
    pthread_mutex_unlock(&ifaces_lock);

    cis_lock();
    cis_importer.release_pins = release_pins;
    cis_unlock();
}

void cis_release_unwatch(cis_iface_queue_t *iface)
{
    pthread_mutex_lock(&ifaces_lock);
    ucs_list_del(&iface->link);
    pthread_mutex_unlock(&ifaces_lock);
}
