/* SPDX-License-Identifier: BSD-3-Clause
 * The importers of our memory, and telling them when it or a registration ends.
 * Call everything with the lock held.
 */
#ifndef CIS_CLIENT_H
#define CIS_CLIENT_H

#include "channel/channel.h"

typedef struct {
    cis_conn_t conn; /* Its deadline is set while it is unverified. */
    unsigned wrong_ids;
    bool stuck;
    unsigned pending_count;
    ucs_list_link_t pending_acks;
    ucs_list_link_t subscriptions;
    ucs_list_link_t link;
} cis_client_t;

/* The clients that may have one export mapped. */
typedef struct {
    cis_id_t export_id;
    ucs_list_link_t list;
} cis_subscribers_t;

/* A caller that is going to wait for answers. Start it at zero. */
typedef struct {
    unsigned pending;
} cis_waiter_t;

bool cis_client_subscribe(cis_client_t *client, cis_subscribers_t *of);
void cis_client_expel(cis_client_t *client);

/* False if the message answers nothing. */
bool cis_client_done(cis_client_t *client, const cis_message_t *message);

/* The closed callback of its connection. */
void cis_client_closed(cis_conn_t *conn);

/* Unless waiter is NULL, the caller must await it before releasing the lock. */
void cis_clients_revoke(cis_subscribers_t *of, cis_waiter_t *waiter);
void cis_clients_invalidate(cis_subscribers_t *of, uint64_t registration,
                            cis_waiter_t *waiter);

/* An importer that misses the deadline is not waited for again until it has
 * caught up, or closed something else. */
void cis_clients_await_unlocking(cis_waiter_t *waiter, double deadline);

#endif
