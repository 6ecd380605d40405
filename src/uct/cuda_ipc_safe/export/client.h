/* SPDX-License-Identifier: BSD-3-Clause
 * The importers of our memory, telling them when it or a registration ends, and
 * how long to wait for them. Call everything with the lock held.
 */
#ifndef CIS_CLIENT_H
#define CIS_CLIENT_H

#include "base/table.h"
#include "channel/channel.h"

/* What a client's earlier answers let us expect of the next. */
typedef struct {
    bool behind;       /* It has yet to answer what we gave up on. */
    bool stuck;        /* Even after REVOKE_TIMEOUT. */
    double slow_until; /* It was lately behind a kernel, or stopped. */
} cis_pace_t;

typedef struct {
    cis_conn_t conn; /* Its deadline is set while it is unverified. */
    unsigned wrong_ids;
    unsigned requests; /* That wait for the worker. */
    cis_page_t *page;  /* NULL unless it has asked for one. */
    /* [1] is for pools, whose closes wait for no kernel. */
    cis_pace_t pace[2];
    cis_table_t pending_acks; /* By sequence. */
    size_t subscription_count;
    size_t most_subscriptions;
    ucs_list_link_t subscriptions;
    ucs_list_link_t link;
} cis_client_t;

/* The clients that may have one export mapped. */
typedef struct {
    const cis_key_body_t *key;
    ucs_list_link_t list;
    ucs_list_link_t link; /* In cis_exporter.mapped, unless list is empty. */
} cis_subscribers_t;

/* A caller that is going to wait for answers. */
typedef struct {
    ucs_list_link_t acks;
    unsigned from_prompt; /* How many of them clients of each pace owe. */
    unsigned from_slow;
    unsigned from_behind; /* But not stuck. */
    double last_answer;
    /* The memory that would come back. */
    size_t bytes;
    int device;
} cis_waiter_t;

#define CIS_WAITER_INIT(waiter)                                                \
    {.acks = UCS_LIST_INITIALIZER(&(waiter).acks, &(waiter).acks)}

bool cis_client_subscribe(cis_client_t *client, cis_subscribers_t *of);
void cis_client_unsubscribe(cis_client_t *client, cis_subscribers_t *of);
void cis_client_expel(cis_client_t *client);

/* False if the message answers nothing. */
bool cis_client_done(cis_client_t *client, const cis_message_t *message);

/* Frees it, once its connection has closed. */
void cis_client_destroy(cis_client_t *client);

/* Unless waiter is NULL, the caller must await it. */
void cis_clients_revoke(cis_subscribers_t *of, cis_waiter_t *waiter);
void cis_clients_invalidate(cis_subscribers_t *of, uint64_t registration,
                            cis_waiter_t *waiter);

/* Waits only while that helps: for importers that are closing, or for any if
 * the device is short of memory. */
void cis_clients_await_closes_unlocking(cis_waiter_t *waiter);

/* Waits for every importer, up to REVOKE_TIMEOUT. */
void cis_clients_await_invalidation_unlocking(cis_waiter_t *waiter);

/* Our hang-up will not mean that we died. */
void cis_clients_say_goodbye(void);

#endif
