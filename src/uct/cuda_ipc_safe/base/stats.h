/* SPDX-License-Identifier: BSD-3-Clause
 * Process-wide counters, shown in UCX's VFS and in the report at exit.
 */
#ifndef CIS_STATS_H
#define CIS_STATS_H

#include "lock.h"
#include "reason.h"

#include <ucs/datastruct/list.h>

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Users' scripts read these names. */
#define CIS_TRAFFIC_STATS(X)                                                   \
    X(PUT_OPS, put_ops)                                                        \
    X(PUT_BYTES, put_bytes)                                                    \
    X(GET_OPS, get_ops)                                                        \
    X(GET_BYTES, get_bytes)                                                    \
    X(FAILED_OPS, failed_ops)                                                  \
    X(BATCHES, batches)                                                        \
    X(KERNEL_LAUNCHES, kernel_launches)

#define CIS_EVENT_STATS(X)                                                     \
    X(CACHE_HITS, cache_hits)                                                  \
    X(OPENS, opens)                                                            \
    X(CLOSES, closes)                                                          \
    X(EVICTIONS, evictions)                                                    \
    X(EXPIRIES, expiries)                                                      \
    X(REVOCATIONS, revocations)                                                \
    X(OWN_BYTES, own_bytes)                                                    \
    X(RELAYED_BYTES, relayed_bytes)                                            \
    X(REVOKE_TIMEOUTS, revoke_timeouts)                                        \
    X(MESSAGES_SENT, messages_sent)                                            \
    X(MESSAGES_RECEIVED, messages_received)                                    \
    X(CLIENTS_DROPPED, clients_dropped)                                        \
    X(FREE_WAIT_US, free_wait_us)                                              \
    X(BATCH_REFUSALS, batch_refusals)                                          \
    X(KERNEL_FALLBACKS, kernel_fallbacks)                                      \
    X(FALLBACKS, fallbacks)

#define CIS_GAUGE_STATS(X)                                                     \
    X(MAPPINGS, mappings)                                                      \
    X(MAPPED_BYTES, mapped_bytes)                                              \
    X(EXPORTS, exports)                                                        \
    X(REGISTRATIONS, registrations)                                            \
    X(KEYS, keys)                                                              \
    X(PEERS, peers)

#define CIS_STATS(X) CIS_TRAFFIC_STATS(X) CIS_EVENT_STATS(X) CIS_GAUGE_STATS(X)

#define CIS_STAT_ENUM(upper, lower) CIS_STAT_##upper,
typedef enum {
    CIS_STATS(CIS_STAT_ENUM) CIS_STAT_LAST
} cis_stat_t;

enum {
    CIS_STAT_TRAFFIC_END = CIS_STAT_CACHE_HITS,
    CIS_STAT_TOTALS_END  = CIS_STAT_MAPPINGS
};

/* Read and written with the lock held. */
extern uint64_t cis_stats[CIS_STAT_LAST];

/* One iface's traffic, apart so that workers share no cache line. Only the
 * iface's owner writes; readers need no order, so all accesses are relaxed. */
typedef struct {
    _Atomic uint64_t value[CIS_STAT_TRAFFIC_END];
    ucs_list_link_t link;
} cis_traffic_t;

/* For a counter that only one thread writes at a time. */
static inline void cis_count(_Atomic uint64_t *value, uint64_t amount)
{
    atomic_store_explicit(
        value, atomic_load_explicit(value, memory_order_relaxed) + amount,
        memory_order_relaxed);
}

static inline void cis_traffic_add(cis_traffic_t *traffic, cis_stat_t stat,
                                   uint64_t amount)
{
    cis_count(&traffic->value[stat], amount);
}

/* Room for every counter at its largest. */
#define CIS_STATS_TEXT_SIZE 2048

/* With the lock held. Writes name=value pairs: all counters, or else the totals
 * and the fallback reasons that have occurred. Returns their length. */
size_t cis_stats_format(char text[CIS_STATS_TEXT_SIZE], bool all);

/* The functions below take the lock. */

/* traffic starts at zero; what it counted stays in the totals afterwards. */
void cis_traffic_attach(cis_traffic_t *traffic);
void cis_traffic_detach(cis_traffic_t *traffic);

/* Explains the first of each reason, too. */
void cis_stats_count_fallback(cis_reason_t reason);

/* Adds the files to the VFS, for the life of the process. Call it once. */
void cis_stats_publish(void);

void cis_stats_report_at_exit(void);

#endif
