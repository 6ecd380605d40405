/* SPDX-License-Identifier: BSD-3-Clause
 * Posts that cannot start yet.
 */

#include "waiting.h"

#include "base/thread.h"
#include "finish.h"
#include "ifaces.h"
#include "relay.h"
#include "start.h"
#include "submit.h"

#include <math.h>
#include <sys/eventfd.h>

/* The application may release a key while its operations wait. */
static void hold_rkeys(cis_op_t *post, bool hold)
{
    cis_lock();
    for (cis_op_t *op = post; op != NULL; op = op->next) {
        if (hold && (op->rkey != NULL)) {
            cis_rkey_hold(op->rkey);
        } else if (op->holds_rkey) {
            cis_rkey_put(op->rkey);
        }

        op->holds_rkey = hold && (op->rkey != NULL);
    }

    cis_unlock();
}

static unsigned *count_of(cis_iface_queue_t *iface, const cis_op_t *entry)
{
    return (entry->ep != NULL) ? &entry->ep->waiting : &iface->waiting_fences;
}

/* There may have been news since the last try. */
static void try_again_soon(cis_iface_queue_t *iface)
{
    iface->news_seen = cis_news - 1;
    cis_thread_summon(&cis_resumer);
    if (iface->armed) {
        eventfd_write(iface->event_fd, 1);
    }
}

void cis_waiting_add(cis_iface_queue_t *iface, cis_op_t *entry)
{
    hold_rkeys(entry, true);
    entry->next_entry   = NULL;
    *iface->waiting_end = entry;
    iface->waiting_end  = &entry->next_entry;
    if ((*count_of(iface, entry))++ == 0) {
        try_again_soon(iface);
    }
}

static void unlist(cis_iface_queue_t *iface, cis_op_t **link)
{
    cis_op_t *entry = *link;

    --*count_of(iface, entry);
    *link = entry->next_entry;
    if (*link == NULL) {
        iface->waiting_end = link;
    }
}

/* UCS_OK once all of the post is pinned or has been relayed. */
static ucs_status_t advance(cis_op_t *post, cis_scope_t *scope)
{
    cis_ep_queue_t *ep  = post->ep;
    ucs_status_t status = UCS_ERR_NO_ELEM;

    ep->attempt.patience = 0;
    while (status == UCS_ERR_NO_ELEM) {
        if (!cis_relay_is_on(ep)) {
            status = cis_post_pin(cis_ops_skip_empty(post), scope);
        }

        if (cis_relay_is_on(ep)) {
            status = cis_relay(post);
        }
    }

    if (status != UCS_INPROGRESS) {
        cis_attempt_end(&ep->attempt);
        ep->relay = CIS_RELAY_OFF;
    }

    return status;
}

/* Drops the operations that have been relayed, but leaves one. */
static cis_op_t *drop_empty(cis_iface_queue_t *iface, cis_op_t *post)
{
    while ((post->length == 0) && (post->next != NULL)) {
        cis_op_t *next = post->next;

        cis_op_put(iface, post);
        post           = next;
        post->is_first = true;
    }

    return post;
}

/* status is that of a post, as advance gives it. */
static void run(cis_iface_queue_t *iface, cis_op_t *entry, ucs_status_t status,
                cis_scope_t *scope)
{
    cis_ep_queue_t *ep = entry->ep;

    hold_rkeys(entry, false);
    entry = drop_empty(iface, entry);
    if ((ep == NULL) || (entry->kind == CIS_FENCE)) {
        cis_iface_queue_put_fence(iface, ep);
        cis_op_put(iface, entry);
    } else if ((entry->kind == CIS_FLUSH) && (ep->outstanding > 0)) {
        cis_peer_queue_submit_now(ep->queue);
        cis_batch_append(ep->last, entry);
    } else if ((entry->length > 0) && (status == UCS_OK)) {
        cis_post_start(entry, scope);
    } else {
        cis_ops_put(iface, entry->next);
        cis_op_finish_unstarted(entry, status);
    }
}

void cis_waiting_resume(cis_iface_queue_t *iface)
{
    cis_op_t **link = &iface->waiting, *entry;
    unsigned news   = cis_news;

    if ((news == iface->news_seen) && !iface->is_polling) {
        return;
    }

    iface->news_seen  = news;
    iface->is_polling = false;
    ++iface->resumptions;

    /* A fence of the whole iface waits for all that is before it. */
    while (((entry = *link) != NULL) &&
           ((entry->ep != NULL) || (link == &iface->waiting))) {
        cis_scope_t scope   = CIS_SCOPE_INIT;
        cis_ep_queue_t *ep  = entry->ep;
        ucs_status_t status = UCS_OK;

        if ((ep != NULL) && (ep->blocked_in == iface->resumptions)) {
            status = UCS_INPROGRESS;
        } else if ((ep != NULL) && (entry->kind <= CIS_GET)) {
            status = advance(entry, &scope);
        }

        if (status == UCS_INPROGRESS) {
            ep->blocked_in = iface->resumptions;
            link           = &entry->next_entry;
        } else {
            unlist(iface, link);
            run(iface, entry, status, &scope);
        }

        cis_scope_leave(&scope);
    }
}

void cis_waiting_cancel(cis_ep_queue_t *ep)
{
    cis_iface_queue_t *iface = ep->queue->iface;
    cis_op_t **link          = &iface->waiting;

    if (ep->waiting == 0) {
        return;
    }

    cis_attempt_end(&ep->attempt);
    ep->relay = CIS_RELAY_OFF;
    while ((ep->waiting > 0) && (*link != NULL)) {
        cis_op_t *entry = *link;

        if (entry->ep == ep) {
            unlist(iface, link);
            /* The caller is closing it anyway. */
            entry->peer_errors = entry->is_retry = false;
            run(iface, entry, UCS_ERR_CANCELED, NULL);
        } else {
            link = &entry->next_entry;
        }
    }

    try_again_soon(iface);
}

double cis_waiting_work_unlocking(void)
{
    double due = INFINITY;

    cis_unlock();
    cis_ifaces_for_each (iface) {
        if (pthread_mutex_trylock(&iface->mutex) != 0) {
            due = cis_now() + iface->hold_time;
            continue;
        }

        cis_waiting_resume(iface);
        if (iface->is_polling) {
            due = cis_now() + iface->hold_time;
        }

        cis_iface_queue_wake_if_due(iface);
        cis_iface_queue_leave(iface);
    }

    cis_lock();
    return due;
}
