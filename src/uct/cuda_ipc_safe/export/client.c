/* SPDX-License-Identifier: BSD-3-Clause
 * The importers of our memory, and the answers that they owe.
 */

#include "client.h"

#include "base/process.h"
#include "base/stats.h"
#include "cuda/device.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

/* Beyond these limits a client is dropped. */
#define CIS_MAX_CLIENTS    1024
#define CIS_MAX_UNVERIFIED 128

/* Seconds. An importer that is dropped loses the copies that it has begun. */
#define CIS_LEAST_TIME_TO_VERIFY 1.0

/* A slow client gets this share of SHORT_TIMEOUT: enough for a close if it has
 * become idle, and little lost if its next kernel has begun. */
#define CIS_SLOW_SHARE 0.1

/* Seconds for which a client counts as slow. */
#define CIS_SLOW_TIME 1.0

static UCS_LIST_HEAD(clients); /* Oldest first. */
static unsigned waiters;
static double last_answer;

/* A receipt is its time in nanoseconds, with the debt's index as its last bit.
 */
static uint64_t last_receipt;

/* In turn, since exports may still have the bit of a client that has left. */
static uint64_t pick_bit(void)
{
    static unsigned turn;
    uint64_t taken = cis_clients_mask();

    while ((taken != UINT64_MAX) && (taken & UCS_BIT(turn % 64))) {
        ++turn;
    }

    return UCS_BIT(turn++ % 64);
}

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
        client->conn.ops          = ops;
        client->bit               = pick_bit();
        client->debts[0].given_up = client->debts[1].given_up = last_receipt;
        client->conn.deadline =
            cis_now() + ucs_max(cis_process.settings.peer_timeout,
                                CIS_LEAST_TIME_TO_VERIFY);
        ucs_list_add_tail(&clients, &client->link);
    }

    return client;
}

void cis_client_destroy(cis_client_t *client)
{
    cis_stats[CIS_STAT_CLIENTS_DROPPED] += client->conn.misbehaved;
    ucs_list_del(&client->link);
    free(client);
    cis_wake_waiters();
}

uint64_t cis_clients_mask(void)
{
    const cis_client_t *client;
    uint64_t mask = 0;

    ucs_list_for_each (client, &clients, link) {
        mask |= client->bit;
    }

    return mask;
}

void cis_clients_revoke(uint64_t mask, const cis_region_t *region,
                        bool is_awaited)
{
    cis_revoke_t revoke = {cis_head(CIS_MESSAGE_REVOKE), region->id,
                           region->base, 0};
    bool is_pool        = region->kind == CIS_KIND_POOL;
    cis_client_t *client;

    if (mask == 0) {
        return;
    }

    if (is_awaited) {
        uint64_t time = ucs_max(last_receipt + 2, (uint64_t)(cis_now() * 1e9));

        revoke.receipt = last_receipt = (time & ~(uint64_t)1) | is_pool;
    }

    ucs_list_for_each (client, &clients, link) {
        if ((client->bit & mask) && (client->conn.deadline == 0)) {
            cis_debt_t *debt = &client->debts[is_pool];

            debt->awaited += is_awaited;
            debt->latest = ucs_max(debt->latest, revoke.receipt);
            cis_conn_send(&client->conn, &revoke.head);
        }
    }
}

void cis_client_handle_closed(cis_client_t *client, const cis_closed_t *closed)
{
    double now = cis_now(), patience = cis_process.settings.short_timeout;
    double took      = now - ((double)closed->receipt / 1e9);
    cis_debt_t *debt = &client->debts[closed->receipt % 2];

    if ((closed->receipt > debt->given_up) && (debt->awaited > 0)) {
        --debt->awaited;
        last_answer = now;
        cis_wake_waiters();
    } else if (closed->took_close && (took > patience)) {
        debt->slow_until = now + CIS_SLOW_TIME;
    }

    if (closed->took_close && (took < (patience * CIS_SLOW_SHARE))) {
        debt->slow_until = 0;
    }

    /* An answer that took no close says nothing of a blocked one, unless it is
     * the one that we gave up on. */
    if (closed->took_close || (closed->receipt <= debt->fell_behind)) {
        debt->pace = CIS_PACE_PROMPT;
    }
}

/* Whether an answer is awaited from a client that was that fast at start. */
static bool is_owed(cis_pace_t slowest, double start)
{
    const cis_client_t *client;

    ucs_list_for_each (client, &clients, link) {
        for (int i = 0; i < 2; ++i) {
            const cis_debt_t *debt = &client->debts[i];

            if ((debt->awaited > 0) && (debt->pace <= slowest) &&
                ((slowest >= CIS_PACE_SLOW) || (start >= debt->slow_until))) {
                return true;
            }
        }
    }

    return false;
}

/* For a waiter whose own receipts go as far as latest. */
static void give_up(cis_debt_t *debt, cis_pace_t pace, uint64_t latest)
{
    if ((debt->awaited > 0) && ((waiters == 0) || (debt->latest <= latest))) {
        if (debt->pace == CIS_PACE_PROMPT) {
            debt->fell_behind = debt->latest;
        }

        debt->pace = ucs_max(debt->pace, pace);
    }

    if (waiters == 0) {
        debt->awaited  = 0;
        debt->given_up = last_receipt;
    }
}

void cis_clients_await_closes_unlocking(int device, size_t bytes,
                                        double deadline)
{
    double start = last_answer = cis_now();
    double limit = start + cis_process.settings.revoke_timeout, patience;
    const uint64_t latest = last_receipt;
    bool is_short         = false, timed_out;
    cis_client_t *client;

    if (!is_owed(CIS_PACE_STUCK, start)) {
        return;
    }

    ++waiters;
    deadline = ucs_min(deadline, limit);
    do {
        patience = cis_process.settings.short_timeout *
                   (is_owed(CIS_PACE_PROMPT, start) ? 1 : CIS_SLOW_SHARE);
    } while (is_owed(CIS_PACE_SLOW, start) &&
             cis_wait(ucs_min(last_answer + patience, deadline)));

    if (is_owed(CIS_PACE_BEHIND, start) && (bytes > 0)) {
        cis_unlock();
        is_short = cis_device_lacks(device, bytes);
        cis_lock();
    }

    while (is_short && is_owed(CIS_PACE_BEHIND, start) && cis_wait(deadline)) {
    }

    --waiters;
    timed_out = is_owed(CIS_PACE_BEHIND, start) && (cis_now() >= limit);
    cis_stats[CIS_STAT_REVOKE_TIMEOUTS] += timed_out;
    cis_stats[CIS_STAT_FREE_WAIT_US] += (uint64_t)((cis_now() - start) * 1e6);
    if (is_owed(CIS_PACE_STUCK, start)) {
        ucs_log(is_short ? UCS_LOG_LEVEL_DIAG : UCS_LOG_LEVEL_DEBUG,
                "cuda_safe: a peer has not let go of our memory; it stays "
                "occupied until then");
    }

    ucs_list_for_each (client, &clients, link) {
        for (int i = 0; i < 2; ++i) {
            give_up(&client->debts[i],
                    timed_out ? CIS_PACE_STUCK : CIS_PACE_BEHIND, latest);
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

void cis_clients_drain_unlocking(uint64_t mask, double deadline)
{
    static uint64_t drains;
    const cis_drain_t drain = {cis_head(CIS_MESSAGE_DRAIN), ++drains};
    cis_client_t *client;

    ucs_list_for_each (client, &clients, link) {
        if ((client->bit & mask) && (client->conn.deadline == 0) &&
            !client->drain_is_late) {
            client->drain_asked = drain.sequence;
            cis_conn_send(&client->conn, &drain.head);
        }
    }

    while ((still_draining(drain.sequence) != NULL) && cis_wait(deadline)) {
    }

    while ((client = still_draining(drain.sequence)) != NULL) {
        client->drain_is_late = true;
        ++cis_stats[CIS_STAT_REVOKE_TIMEOUTS];
        ucs_diag("cuda_safe: a peer did not confirm an invalidation in time; a "
                 "copy that it has started may still reach the buffer, and "
                 "will be reported as failed");
    }
}
