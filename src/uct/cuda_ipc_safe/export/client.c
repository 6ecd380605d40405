/* SPDX-License-Identifier: BSD-3-Clause
 * Subscriptions, and the answers that importers owe.
 */
#include "client.h"
#include "base/thread.h"
#include "state.h"

#include <ucs/debug/log_def.h>

#include <stdlib.h>

/* Beyond this a client is dropped. */
#define CIS_MAX_UNANSWERED 65536

/* A client may have this export mapped. Ends with either of them. */
typedef struct {
    cis_client_t *client;
    ucs_list_link_t client_link;
    ucs_list_link_t export_link;
} cis_subscription_t;

/* A REVOKE or INVALIDATE that has no DONE yet. */
typedef struct {
    uint64_t sequence;
    cis_waiter_t *waiter; /* NULL if nobody waits. */
    bool overdue;
    ucs_list_link_t link;
} cis_pending_ack_t;

void cis_client_expel(cis_client_t *client)
{
    client->conn.misbehaved = true;
    cis_conn_drop(&client->conn);
}

bool cis_client_subscribe(cis_client_t *client, cis_subscribers_t *of)
{
    cis_subscription_t *subscription;

    ucs_list_for_each (subscription, &of->list, export_link) {
        if (subscription->client == client) {
            return true;
        }
    }

    subscription = malloc(sizeof(*subscription));
    if (subscription == NULL) {
        return false;
    }

    subscription->client = client;
    ucs_list_add_tail(&client->subscriptions, &subscription->client_link);
    ucs_list_add_tail(&of->list, &subscription->export_link);
    if (cis_exporter.subscription_count++ == 0) {
        cis_thread_wake(&cis_reaper);
    }

    return true;
}

static void unsubscribe(cis_subscription_t *subscription)
{
    ucs_list_del(&subscription->client_link);
    ucs_list_del(&subscription->export_link);
    --cis_exporter.subscription_count;
    free(subscription);
}

static void ack_end(cis_client_t *client, cis_pending_ack_t *ack)
{
    if ((ack->waiter != NULL) && (--ack->waiter->pending == 0)) {
        cis_wake_waiters();
    }

    ucs_list_del(&ack->link);
    --client->pending_count;
    free(ack);
}

static void notify(cis_client_t *client, cis_message_type_t type,
                   const cis_subscribers_t *of, uint64_t registration,
                   cis_waiter_t *waiter)
{
    cis_message_t message =
        cis_message_make(type, ++cis_exporter.last_sequence);
    cis_pending_ack_t *ack = NULL;

    if (client->pending_count < CIS_MAX_UNANSWERED) {
        ack = malloc(sizeof(*ack));
    }

    if (ack == NULL) {
        cis_client_expel(client); /* Hanging up revokes everything. */
        return;
    }

    ack->sequence = message.sequence;
    ack->overdue  = false;
    ack->waiter   = client->stuck ? NULL : waiter;
    if (ack->waiter != NULL) {
        ++waiter->pending;
    }

    ucs_list_add_tail(&client->pending_acks, &ack->link);
    ++client->pending_count;

    message.export_id    = of->export_id;
    message.registration = registration;
    cis_conn_send(&client->conn, &message);
}

void cis_clients_revoke(cis_subscribers_t *of, cis_waiter_t *waiter)
{
    cis_subscription_t *subscription, *next;

    ucs_list_for_each_safe (subscription, next, &of->list, export_link) {
        notify(subscription->client, CIS_MESSAGE_REVOKE, of, 0, waiter);
        unsubscribe(subscription);
    }
}

void cis_clients_invalidate(cis_subscribers_t *of, uint64_t registration,
                            cis_waiter_t *waiter)
{
    cis_subscription_t *subscription;

    ucs_list_for_each (subscription, &of->list, export_link) {
        notify(subscription->client, CIS_MESSAGE_INVALIDATE, of, registration,
               waiter);
    }
}

void cis_clients_await_unlocking(cis_waiter_t *waiter, double deadline)
{
    cis_client_t *client;
    cis_pending_ack_t *ack;

    while ((waiter->pending > 0) && cis_wait(deadline)) {
    }

    if (waiter->pending == 0) {
        return;
    }

    ucs_list_for_each (client, &cis_exporter.clients, link) {
        ucs_list_for_each (ack, &client->pending_acks, link) {
            if (ack->waiter == waiter) {
                ack->waiter   = NULL;
                ack->overdue  = true;
                client->stuck = true;
            }
        }
    }

    ++cis_stats[CIS_STAT_REVOKE_TIMEOUTS];
    cis_unlock();
    ucs_diag("cuda_safe: a peer did not let go of our memory within "
             "UCX_CUDA_IPC_SAFE_REVOKE_TIMEOUT; it stays occupied until then");
    cis_lock();
}

bool cis_client_done(cis_client_t *client, const cis_message_t *message)
{
    cis_pending_ack_t *ack;

    ucs_list_for_each (ack, &client->pending_acks, link) {
        if (ack->sequence == message->sequence) {
            /* An answer that took no close says nothing of a stuck one. */
            client->stuck &= !ack->overdue && (message->first == 0);
            ack_end(client, ack);
            return true;
        }
    }

    return false;
}

void cis_client_closed(cis_conn_t *conn)
{
    cis_client_t *client = ucs_container_of(conn, cis_client_t, conn);
    cis_subscription_t *subscription, *next_subscription;
    cis_pending_ack_t *ack, *next_ack;

    ucs_list_for_each_safe (subscription, next_subscription,
                            &client->subscriptions, client_link) {
        unsubscribe(subscription);
    }

    ucs_list_for_each_safe (ack, next_ack, &client->pending_acks, link) {
        ack_end(client, ack);
    }

    cis_stats[CIS_STAT_CLIENTS_DROPPED] += conn->misbehaved;
    ucs_list_del(&client->link);
    free(client);
}
