/* SPDX-License-Identifier: BSD-3-Clause
 * The importers of our memory: what each may have mapped, telling them to close
 * it or to drain, and how long to wait for them. Only client.c writes these
 * structs, apart from the connection. Call everything with the lock held.
 */

#ifndef CIS_CLIENT_H
#define CIS_CLIENT_H

#include "base/table.h"
#include "channel/channel.h"

/* What a client's earlier closes let us expect of the next. */
typedef enum {
    CIS_PACE_PROMPT,
    CIS_PACE_SLOW,   /* It was lately behind a kernel, or stopped. */
    CIS_PACE_BEHIND, /* It has yet to answer what we gave up on. */
    CIS_PACE_STUCK,  /* Even after REVOKE_TIMEOUT. */
    CIS_PACE_LAST
} cis_pace_t;

typedef struct {
    cis_pace_t pace; /* Never CIS_PACE_SLOW, which goes by the time. */
    double slow_until;
} cis_history_t;

/* It lives as long as its connection. */
typedef struct {
    cis_conn_t conn; /* Its deadline is set until it says HELLO. */
    cis_history_t
        histories[2];          /* [1] is for pools, which wait for no kernel. */
    cis_table_t subscriptions; /* By region. */
    size_t unanswered;         /* Those that are revoked. */
    uint64_t drain_asked;
    uint64_t drain_done;
    bool drain_is_late; /* We gave up on it, and ask for no more until then. */
    ucs_list_link_t link;
} cis_client_t;

/* The clients that may have one region mapped. */
typedef struct {
    const cis_region_t *region;
    ucs_list_link_t list;
} cis_subscribers_t;

/* A caller that is going to wait for closes. It lives on that one's stack. */
typedef struct {
    ucs_list_link_t subscriptions;
    unsigned owed[CIS_PACE_LAST]; /* By the pace of their clients. */
    double last_answer;
    size_t bytes; /* That would come back, on this device. */
    int device;
} cis_waiter_t;

#define CIS_WAITER_INIT(waiter)                                                \
    {.subscriptions = UCS_LIST_INITIALIZER(&(waiter).subscriptions,            \
                                           &(waiter).subscriptions)}

/* A client for a new connection, or NULL to turn it away. */
cis_client_t *cis_client_admit(const cis_conn_ops_t *ops);

/* Frees it, once its connection has closed. */
void cis_client_destroy(cis_client_t *client);

/* Counts a grant. of is NULL if the region is not live, which earns the client
 * a REVOKE at once. False if the client must be dropped. */
bool cis_client_grant(cis_client_t *client, uint64_t region, uint64_t base,
                      cis_subscribers_t *of);

/* Each acts on a message. */
void cis_client_handle_closed(cis_client_t *client, const cis_closed_t *closed);
void cis_client_handle_drained(cis_client_t *client, uint64_t sequence);

/* Whether any client may have anything mapped that we have not revoked. */
bool cis_clients_have_subscriptions(void);

/* Unless waiter is NULL, the caller must await it. */
void cis_clients_revoke(cis_subscribers_t *of, int device,
                        cis_waiter_t *waiter);

/* Waits only while that helps: for importers that are closing, or for any if
 * the device is short of memory. Never beyond REVOKE_TIMEOUT or deadline. */
void cis_clients_await_closes_unlocking(cis_waiter_t *waiter, double deadline);

/* Asks the subscribers to drain. sequence grows with each invalidation. */
void cis_clients_drain(cis_subscribers_t *of, uint64_t sequence);
void cis_clients_await_drain_unlocking(uint64_t sequence, double deadline);

#endif
