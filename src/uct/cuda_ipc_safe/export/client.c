/* SPDX-License-Identifier: BSD-3-Clause
 * Subscriptions, and the answers that importers owe.
 */

#include "client.h"

#include "base/process.h"
#include "base/stats.h"
#include "base/thread.h"
#include "cuda/device.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

/* Beyond these limits a client is dropped. */
#define CIS_MAX_CLIENTS    1024
#define CIS_MAX_UNVERIFIED 128
#define CIS_MAX_UNANSWERED 65536

/* Seconds. An importer that is dropped loses the copies that it has begun. */
#define CIS_LEAST_TIME_TO_VERIFY 1.0

/* A slow client gets this share of SHORT_TIMEOUT: enough for a close if it has
 * become idle, and little lost if its next kernel has begun. */
#define CIS_SLOW_SHARE 0.1

/* Seconds for which a client counts as slow. */
#define CIS_SLOW_TIME 1.0

/* A client may have a region mapped. It ends when all grants have come back. */
typedef struct {
    cis_client_t *client;
    uint64_t region;
    uint64_t grants;
    cis_subscribers_t *of; /* NULL once it is revoked. */
    ucs_list_link_t link;  /* In the list of that, of waiter, or of neither. */

    /* About its revocation. */
    double revoked_at;
    cis_history_t *history;
    cis_pace_t pace;      /* Then; CIS_PACE_STUCK if it was never awaited. */
    cis_waiter_t *waiter; /* NULL once nobody waits. */
} cis_subscription_t;

static UCS_LIST_HEAD(clients); /* Oldest first. */
static size_t unrevoked;

cis_client_t *cis_client_admit(const cis_conn_ops_t *ops)
{
    cis_client_t *client, *oldest = NULL;
    unsigned count = 0, unverified = 0;

    ucs_list_for_each (client, &clients, link) {
        count += !client->conn.dropped;
        if (!client->conn.dropped && (client->conn.deadline != 0) &&
            (unverified++ == 0)) {
            oldest = client;
        }
    }

    /* Newcomers win, or idle callers could lock real importers out. */
    if ((unverified >= CIS_MAX_UNVERIFIED) ||
        ((count >= CIS_MAX_CLIENTS) && (unverified > 0))) {
        cis_conn_expel(&oldest->conn);
    } else if (count >= CIS_MAX_CLIENTS) {
        return NULL;
    }

    client = calloc(1, sizeof(*client));
    if (client != NULL) {
        client->conn.ops = ops;
        client->conn.deadline =
            cis_now() + ucs_max(cis_process.settings.peer_timeout,
                                CIS_LEAST_TIME_TO_VERIFY);
        ucs_list_add_tail(&clients, &client->link);
    }

    return client;
}

/* Takes it out of its region's list, or its waiter's. */
static void detach(cis_subscription_t *subscription)
{
    if (subscription->of != NULL) {
        --unrevoked;
        ++subscription->client->unanswered;
    } else if (subscription->waiter != NULL) {
        --subscription->waiter->owed[subscription->pace];
    }

    ucs_list_del(&subscription->link);
    ucs_list_head_init(&subscription->link);
    subscription->of     = NULL;
    subscription->waiter = NULL;
}

static void subscription_free(cis_subscription_t *subscription)
{
    if (subscription->waiter != NULL) {
        subscription->waiter->last_answer = cis_now();
        cis_wake_waiters();
    }

    detach(subscription);
    --subscription->client->unanswered;
    free(subscription);
}

void cis_client_destroy(cis_client_t *client)
{
    cis_subscription_t *subscription;

    kh_foreach_value (&client->subscriptions, subscription,
                      subscription_free(subscription))
        ;
    cis_table_clear(&client->subscriptions);
    cis_stats[CIS_STAT_CLIENTS_DROPPED] += client->conn.misbehaved;
    ucs_list_del(&client->link);
    free(client);
    cis_wake_waiters();
}

static void send_revoke(cis_client_t *client, uint64_t region, uint64_t base)
{
    const cis_revoke_t revoke = {cis_head(CIS_MESSAGE_REVOKE), region, base};

    cis_conn_send(&client->conn, &revoke.head);
}

bool cis_client_grant(cis_client_t *client, uint64_t region, uint64_t base,
                      cis_subscribers_t *of)
{
    cis_subscription_t *subscription =
        cis_table_get(&client->subscriptions, region);

    if (subscription == NULL) {
        subscription = calloc(1, sizeof(*subscription));
        if ((subscription == NULL) ||
            !cis_table_set(&client->subscriptions, region, subscription)) {
            free(subscription);
            return false;
        }

        subscription->client = client;
        subscription->region = region;
        ucs_list_head_init(&subscription->link);
        ++client->unanswered;
    }

    ++subscription->grants;
    if (of == NULL) {
        send_revoke(client, region, base);
    } else if (subscription->of == NULL) {
        detach(subscription);
        subscription->of = of;
        ucs_list_add_tail(&of->list, &subscription->link);
        --client->unanswered;
        if (unrevoked++ == 0) {
            cis_thread_wake(&cis_worker);
        }
    }

    return client->unanswered <= CIS_MAX_UNANSWERED;
}

bool cis_clients_have_subscriptions(void)
{
    return unrevoked > 0;
}

static void note_pace(const cis_subscription_t *subscription, bool took_close)
{
    double now = cis_now(), patience = cis_process.settings.short_timeout;
    double took            = now - subscription->revoked_at;
    cis_history_t *history = subscription->history;

    /* An answer that took no close says nothing of a blocked one, unless it is
     * the one that we gave up on. */
    if (took_close || ((subscription->pace <= CIS_PACE_SLOW) &&
                       (subscription->waiter == NULL))) {
        history->pace = CIS_PACE_PROMPT;
    }

    if (took_close && (took > patience)) {
        history->slow_until = now + CIS_SLOW_TIME;
    } else if (took_close && (took < (patience * CIS_SLOW_SHARE))) {
        history->slow_until = 0;
    }
}

void cis_client_handle_closed(cis_client_t *client, const cis_closed_t *closed)
{
    cis_subscription_t *subscription =
        cis_table_get(&client->subscriptions, closed->region);

    if (subscription == NULL) {
        return;
    }

    if (subscription->grants > closed->grants) {
        subscription->grants -= closed->grants;
        return;
    }

    if (subscription->history != NULL) {
        note_pace(subscription, closed->took_close);
    }

    cis_table_remove(&client->subscriptions, closed->region);
    subscription_free(subscription);
}

void cis_clients_revoke(cis_subscribers_t *of, int device, cis_waiter_t *waiter)
{
    const cis_region_t *region = of->region;
    bool is_pool               = region->kind == CIS_KIND_POOL;
    cis_subscription_t *subscription, *next;

    /* A pool keeps its memory, so waiting would gain the device nothing. */
    if ((waiter != NULL) && !is_pool && !ucs_list_is_empty(&of->list)) {
        waiter->bytes += region->size;
        waiter->device = device;
    }

    ucs_list_for_each_safe (subscription, next, &of->list, link) {
        cis_history_t *history = &subscription->client->histories[is_pool];

        detach(subscription);
        subscription->revoked_at = cis_now();
        subscription->history    = history;
        subscription->waiter     = waiter;
        subscription->pace       = CIS_PACE_STUCK;
        if (waiter != NULL) {
            subscription->pace =
                (subscription->revoked_at < history->slow_until)
                    ? ucs_max(history->pace, CIS_PACE_SLOW)
                    : history->pace;
            ++waiter->owed[subscription->pace];
            ucs_list_add_tail(&waiter->subscriptions, &subscription->link);
        }

        send_revoke(subscription->client, region->id, region->base);
    }
}

static bool is_owed(const cis_waiter_t *waiter, cis_pace_t slowest)
{
    unsigned count = 0;

    for (unsigned pace = 0; pace <= slowest; ++pace) {
        count += waiter->owed[pace];
    }

    return count > 0;
}

void cis_clients_await_closes_unlocking(cis_waiter_t *waiter, double deadline)
{
    double start = waiter->last_answer = cis_now();
    double limit = start + cis_process.settings.revoke_timeout, patience;
    cis_subscription_t *subscription, *next;
    bool is_short = false, timed_out;

    if (ucs_list_is_empty(&waiter->subscriptions)) {
        return;
    }

    deadline = ucs_min(deadline, limit);
    do {
        patience = cis_process.settings.short_timeout *
                   (is_owed(waiter, CIS_PACE_PROMPT) ? 1 : CIS_SLOW_SHARE);
    } while (is_owed(waiter, CIS_PACE_SLOW) &&
             cis_wait(ucs_min(waiter->last_answer + patience, deadline)));

    if (is_owed(waiter, CIS_PACE_BEHIND) && (waiter->bytes > 0)) {
        cis_unlock();
        is_short = cis_device_lacks(waiter->device, waiter->bytes);
        cis_lock();
    }

    while (is_short && is_owed(waiter, CIS_PACE_BEHIND) && cis_wait(deadline)) {
    }

    timed_out = is_owed(waiter, CIS_PACE_BEHIND) && (cis_now() >= limit);
    cis_stats[CIS_STAT_REVOKE_TIMEOUTS] += timed_out;
    cis_stats[CIS_STAT_FREE_WAIT_US] += (uint64_t)((cis_now() - start) * 1e6);
    if (!ucs_list_is_empty(&waiter->subscriptions)) {
        ucs_log(is_short ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_DEBUG,
                "cuda_safe: a peer has not let go of our memory; it stays "
                "occupied until then");
    }

    ucs_list_for_each_safe (subscription, next, &waiter->subscriptions, link) {
        subscription->history->pace =
            ucs_max(subscription->history->pace,
                    timed_out ? CIS_PACE_STUCK : CIS_PACE_BEHIND);
        detach(subscription);
    }
}

void cis_clients_drain(cis_subscribers_t *of, uint64_t sequence)
{
    const cis_drain_t drain = {cis_head(CIS_MESSAGE_DRAIN), sequence};
    cis_subscription_t *subscription;

    ucs_list_for_each (subscription, &of->list, link) {
        cis_client_t *client = subscription->client;

        if (!client->drain_is_late && (client->drain_asked < sequence)) {
            client->drain_asked = sequence;
            cis_conn_send(&client->conn, &drain.head);
        }
    }
}

void cis_client_handle_drained(cis_client_t *client, uint64_t sequence)
{
    client->drain_done    = sequence;
    client->drain_is_late = false;
    cis_wake_waiters();
}

static cis_client_t *still_draining(uint64_t sequence)
{
    cis_client_t *client;

    ucs_list_for_each (client, &clients, link) {
        if (!client->drain_is_late && (client->drain_asked >= sequence) &&
            (client->drain_done < sequence)) {
            return client;
        }
    }

    return NULL;
}

void cis_clients_await_drain_unlocking(uint64_t sequence, double deadline)
{
    cis_client_t *client;

    while ((still_draining(sequence) != NULL) && cis_wait(deadline)) {
    }

    while ((client = still_draining(sequence)) != NULL) {
        client->drain_is_late = true;
        ++cis_stats[CIS_STAT_REVOKE_TIMEOUTS];
        ucs_diag("cuda_safe: a peer did not confirm an invalidation in time; a "
                 "copy that it has started may still reach the buffer, and "
                 "will be reported as failed");
    }
}
