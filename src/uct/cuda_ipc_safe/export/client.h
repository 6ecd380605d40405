/* SPDX-License-Identifier: BSD-3-Clause
 * The importers of our memory: telling them to close it or to drain, and how
 * long to wait for them.
 *
 * Each client has a bit, which an export keeps from the client's first mapping
 * until its REVOKE. So a client may be told of memory that it has closed
 * already or, if its bit is shared or reused, never had; it then answers at
 * once. Only client.c writes a client, apart from its connection. Call
 * everything with the lock held.
 */

#ifndef CIS_CLIENT_H
#define CIS_CLIENT_H

#include "channel/channel.h"

/* What a client's earlier closes let us expect of the next. */
typedef enum {
    CIS_PACE_PROMPT,
    CIS_PACE_SLOW,   /* It was lately behind a kernel, or stopped. */
    CIS_PACE_BEHIND, /* It has yet to answer what we gave up on. */
    CIS_PACE_STUCK   /* Even after REVOKE_TIMEOUT. */
} cis_pace_t;

/* The answers that a client owes. Receipts grow with the time. */
typedef struct {
    unsigned awaited;     /* Those to receipts after given_up. */
    uint64_t latest;      /* Its latest receipt. */
    uint64_t given_up;    /* Anybody's latest, when the last wait ended. */
    uint64_t fell_behind; /* Its latest, when it stopped being prompt. */
    cis_pace_t pace;      /* Never CIS_PACE_SLOW, which goes by the time. */
    double slow_until;
} cis_debt_t;

/* It lives as long as its connection. */
typedef struct {
    cis_conn_t conn; /* Its deadline is set until it says HELLO. */
    uint64_t bit;
    cis_debt_t debts[2]; /* [1] is for pools, which wait for no kernel. */
    uint64_t drain_asked;
    uint64_t drain_done;
    bool drain_is_late; /* We gave up on it, and ask for no more until then. */
    ucs_list_link_t link;
} cis_client_t;

/* A client for a new connection, or NULL to turn it away. */
cis_client_t *cis_client_admit(const cis_conn_ops_t *ops);

/* Frees it, once its connection has closed. */
void cis_client_destroy(cis_client_t *client);

/* Each acts on a message. */
void cis_client_handle_closed(cis_client_t *client, const cis_closed_t *closed);
void cis_client_handle_drained(cis_client_t *client, uint64_t sequence);

/* The bits of those that are connected. */
uint64_t cis_clients_mask(void);

/* With is_awaited, the caller must go on to the next function. */
void cis_clients_revoke(uint64_t mask, const cis_region_t *region,
                        bool is_awaited);

/* Waits only while that helps: for importers that are closing, or for any if
 * the device lacks the bytes that would come back. Never beyond REVOKE_TIMEOUT
 * or deadline. Callers that wait at one time wait for each other's closes. */
void cis_clients_await_closes_unlocking(int device, size_t bytes,
                                        double deadline);

/* Waits until they run no copy under a registration whose word has changed. */
void cis_clients_drain_unlocking(uint64_t mask, double deadline);

#endif
