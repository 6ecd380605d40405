/* SPDX-License-Identifier: BSD-3-Clause
 * Subscriptions, and the answers that importers owe.
 */
#include "client.h"
#include "base/thread.h"
#include "channel/page.h"
#include "cuda/device.h"
#include "state.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

/* A client is dropped when it is this many messages behind, not counting one
 * for each export that it had at once. */
#define CIS_MAX_UNANSWERED 65536

/* A slow client gets this share of SHORT_TIMEOUT: enough for a close if it has
 * become idle, and little lost if its next kernel has begun. */
#define CIS_SLOW_SHARE 0.1

/* Seconds for which a client counts as slow. */
#define CIS_SLOW_TIME 1.0

/* A client may have this export mapped. Ends with either of them. */
typedef struct {
    cis_client_t *client;
    cis_subscribers_t *of;
    ucs_list_link_t client_link;
    ucs_list_link_t export_link;
} cis_subscription_t;

/* A REVOKE or INVALIDATE that has no DONE yet. */
typedef struct {
    uint64_t sequence;
    double sent;
    bool was_awaited; /* Its client was not behind when it was sent. */
    cis_client_t *client;
    cis_pace_t *pace;
    cis_waiter_t *waiter; /* NULL once nobody waits. */
    unsigned *count;      /* The waiter's that includes it, or NULL. */
    ucs_list_link_t link; /* The waiter's. */
} cis_pending_ack_t;

static void announce_giving_up(cis_client_t *client, uint64_t sequence)
{
    if ((client->page != NULL) && (client->page->given_up < sequence)) {
        __atomic_store_n(&client->page->given_up, sequence, __ATOMIC_SEQ_CST);
    }
}

/* A notice that never comes makes the client wait for the hang-up, where it
 * would otherwise use its mappings until its thread had read that. */
static void announce_hang_up(cis_client_t *client)
{
    announce_giving_up(client, ++cis_exporter.last_sequence);
}

void cis_client_expel(cis_client_t *client)
{
    client->conn.misbehaved = true;
    cis_conn_drop(&client->conn);
    announce_hang_up(client);
}

static cis_subscription_t *find(cis_client_t *client, cis_subscribers_t *of)
{
    cis_subscription_t *subscription;

    ucs_list_for_each (subscription, &of->list, export_link) {
        if (subscription->client == client) {
            return subscription;
        }
    }

    return NULL;
}

bool cis_client_subscribe(cis_client_t *client, cis_subscribers_t *of)
{
    cis_subscription_t *subscription;

    if (find(client, of) != NULL) {
        return true;
    }

    subscription = malloc(sizeof(*subscription));
    if (subscription == NULL) {
        return false;
    }

    if (ucs_list_is_empty(&of->list)) {
        ucs_list_add_tail(&cis_exporter.mapped, &of->link);
        if (cis_exporter.mapped_count++ == 0) {
            cis_thread_wake(&cis_worker);
        }
    }

    subscription->client = client;
    subscription->of     = of;
    ucs_list_add_tail(&client->subscriptions, &subscription->client_link);
    ucs_list_add_tail(&of->list, &subscription->export_link);
    client->most_subscriptions +=
        client->subscription_count++ == client->most_subscriptions;
    return true;
}

static void unsubscribe(cis_subscription_t *subscription)
{
    ucs_list_del(&subscription->client_link);
    ucs_list_del(&subscription->export_link);
    --subscription->client->subscription_count;
    if (ucs_list_is_empty(&subscription->of->list)) {
        ucs_list_del(&subscription->of->link);
        --cis_exporter.mapped_count;
    }

    free(subscription);
}

void cis_client_unsubscribe(cis_client_t *client, cis_subscribers_t *of)
{
    cis_subscription_t *subscription = find(client, of);

    if (subscription != NULL) {
        unsubscribe(subscription);
    }
}

static void stop_waiting(cis_pending_ack_t *ack)
{
    if (ack->count != NULL) {
        --*ack->count;
    }

    ucs_list_del(&ack->link);
    ack->waiter = NULL;
}

static void ack_end(cis_pending_ack_t *ack)
{
    if (ack->waiter != NULL) {
        ack->waiter->last_answer = cis_now();
        stop_waiting(ack);
        cis_wake_waiters();
    }

    free(ack);
}

static void start_waiting(cis_pending_ack_t *ack, cis_waiter_t *waiter)
{
    const cis_pace_t *pace = ack->pace;

    if (pace->behind) {
        ack->count = pace->stuck ? NULL : &waiter->from_behind;
    } else {
        ack->count = (ack->sent < pace->slow_until) ? &waiter->from_slow
                                                    : &waiter->from_prompt;
    }

    if (ack->count != NULL) {
        ++*ack->count;
    }

    ack->waiter      = waiter;
    ack->was_awaited = !pace->behind;
    ucs_list_add_tail(&waiter->acks, &ack->link);
}

static void notify(cis_client_t *client, cis_message_type_t type,
                   const cis_key_body_t *key, uint64_t registration,
                   cis_waiter_t *waiter)
{
    cis_message_t message =
        cis_message_make(type, ++cis_exporter.last_sequence);
    size_t limit           = CIS_MAX_UNANSWERED + client->most_subscriptions;
    cis_pending_ack_t *ack = malloc(sizeof(*ack));

    if ((ack == NULL) || (kh_size(&client->pending_acks) >= limit) ||
        (client->conn.queued >= limit) ||
        !cis_table_set(&client->pending_acks, message.sequence, ack)) {
        free(ack);
        cis_client_expel(client); /* Hanging up revokes everything. */
        return;
    }

    *ack =
        (cis_pending_ack_t){.sequence = message.sequence,
                            .sent     = cis_now(),
                            .client   = client,
                            .pace = &client->pace[key->kind == CIS_KIND_POOL]};
    if (waiter != NULL) {
        start_waiting(ack, waiter);
    } else {
        announce_giving_up(client, message.sequence);
    }

    message.export_id    = key->export_id;
    message.registration = registration;
    cis_conn_send(&client->conn, &message);
}

void cis_clients_revoke(cis_subscribers_t *of, cis_waiter_t *waiter)
{
    cis_subscription_t *subscription, *next;

    ucs_list_for_each_safe (subscription, next, &of->list, export_link) {
        notify(subscription->client, CIS_MESSAGE_REVOKE, of->key, 0, waiter);
        unsubscribe(subscription);
    }
}

void cis_clients_invalidate(cis_subscribers_t *of, uint64_t registration,
                            cis_waiter_t *waiter)
{
    cis_subscription_t *subscription;

    ucs_list_for_each (subscription, &of->list, export_link) {
        notify(subscription->client, CIS_MESSAGE_INVALIDATE, of->key,
               registration, waiter);
    }
}

/* Returns whether anything was still unanswered. */
static bool give_up(cis_waiter_t *waiter, bool timed_out)
{
    bool any = !ucs_list_is_empty(&waiter->acks);
    cis_pending_ack_t *ack, *next;

    ucs_list_for_each_safe (ack, next, &waiter->acks, link) {
        ack->pace->behind = true;
        ack->pace->stuck |= timed_out;
        announce_giving_up(ack->client, ack->sequence);
        stop_waiting(ack);
    }

    cis_stats[CIS_STAT_REVOKE_TIMEOUTS] += any && timed_out;
    return any;
}

static unsigned awaited(const cis_waiter_t *waiter)
{
    return waiter->from_prompt + waiter->from_slow + waiter->from_behind;
}

static bool is_short_of_memory_unlocking(const cis_waiter_t *waiter)
{
    bool is_short;

    if ((awaited(waiter) == 0) || (waiter->bytes == 0)) {
        return false;
    }

    cis_unlock();
    is_short = cis_device_lacks(waiter->device, waiter->bytes);
    cis_lock();
    return is_short;
}

void cis_clients_await_closes_unlocking(cis_waiter_t *waiter)
{
    const cis_settings_t *settings = &cis_process.settings;
    double start, deadline, patience;
    bool is_short;

    if (ucs_list_is_empty(&waiter->acks)) {
        return;
    }

    start = waiter->last_answer = cis_now();
    deadline                    = start + settings->revoke_timeout;
    do {
        patience = settings->short_timeout *
                   ((waiter->from_prompt > 0) ? 1 : CIS_SLOW_SHARE);
    } while (((waiter->from_prompt + waiter->from_slow) > 0) &&
             cis_wait(ucs_min(waiter->last_answer + patience, deadline)));

    is_short = is_short_of_memory_unlocking(waiter);
    while (is_short && (awaited(waiter) > 0) && cis_wait(deadline)) {
    }

    cis_stats[CIS_STAT_FREE_WAIT_US] += (uint64_t)((cis_now() - start) * 1e6);
    if (give_up(waiter, (awaited(waiter) > 0) && (cis_now() >= deadline))) {
        ucs_log(is_short ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_DEBUG,
                "cuda_safe: a peer has not let go of our memory; it stays "
                "occupied until then");
    }
}

void cis_clients_await_invalidation_unlocking(cis_waiter_t *waiter)
{
    double deadline = cis_now() + cis_process.settings.revoke_timeout;

    while (!ucs_list_is_empty(&waiter->acks) && cis_wait(deadline)) {
    }

    if (give_up(waiter, true)) {
        ucs_warn("cuda_safe: a peer did not confirm an invalidation within "
                 "UCX_CUDA_IPC_SAFE_REVOKE_TIMEOUT; a copy that it has started "
                 "may still reach the buffer, and will be reported as failed");
    }
}

bool cis_client_done(cis_client_t *client, const cis_message_t *message)
{
    cis_pending_ack_t *ack =
        cis_table_get(&client->pending_acks, message->sequence);
    double now = cis_now(), patience = cis_process.settings.short_timeout;
    bool took_close = message->first != 0;

    if (ack == NULL) {
        return false;
    }

    /* An answer that took no close says nothing of a blocked one, unless it is
     * the one that we gave up on. */
    if (took_close || (ack->was_awaited && (ack->waiter == NULL))) {
        ack->pace->behind = ack->pace->stuck = false;
    }

    if (took_close && ((now - ack->sent) > patience)) {
        ack->pace->slow_until = now + CIS_SLOW_TIME;
    } else if (took_close &&
               ((now - ack->sent) < (patience * CIS_SLOW_SHARE))) {
        ack->pace->slow_until = 0;
    }

    cis_table_remove(&client->pending_acks, ack->sequence);
    ack_end(ack);
    return true;
}

void cis_client_destroy(cis_client_t *client)
{
    cis_subscription_t *subscription, *next;
    cis_pending_ack_t *ack;

    announce_hang_up(client);
    ucs_list_for_each_safe (subscription, next, &client->subscriptions,
                            client_link) {
        unsubscribe(subscription);
    }

    kh_foreach_value (&client->pending_acks, ack, ack_end(ack))
        ;

    cis_table_clear(&client->pending_acks);
    cis_page_unmap(client->page);
    cis_stats[CIS_STAT_CLIENTS_DROPPED] += client->conn.misbehaved;
    ucs_list_del(&client->link);
    free(client);
}

void cis_clients_say_goodbye(void)
{
    cis_client_t *client;

    ucs_list_for_each (client, &cis_exporter.clients, link) {
        if (client->page != NULL) {
            __atomic_store_n(&client->page->leaving, 1, __ATOMIC_SEQ_CST);
        }
    }
}
