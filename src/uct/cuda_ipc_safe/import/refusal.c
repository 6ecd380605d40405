/* SPDX-License-Identifier: BSD-3-Clause
 * What the importer remembers of refused opens.
 */

#include "refusal.h"

#include "base/lock.h"

#include <ucs/sys/math.h>

/* After so many refusals in a row, tries are spaced by a pause in seconds that
 * doubles. Until then, no key falls back because of an earlier one. */
#define CIS_LASTING     8
#define CIS_FIRST_PAUSE 1e-3
#define CIS_LAST_PAUSE  8.0

/* Seconds between two evictions for a route that they did not help, or that
 * took a peer slot: routes would otherwise take it from each other in turn. */
#define CIS_EVICTION_PAUSE 10.0

typedef struct {
    uint64_t name;
    unsigned in_a_row;
    cis_reason_t reason;
    double pause;
    double retry_at;
    double evict_at;
} cis_refusal_t;

static cis_refusal_t table[1024];

static uint64_t route_of(const cis_key_t *key, int device)
{
    return cis_mix(cis_mix(key->owner.process.word[0], key->region.gpu),
                   ((uint64_t)device << 8) | key->region.kind);
}

static uint64_t buffer_of(const cis_key_t *key, int device)
{
    return cis_mix(route_of(key, device), key->region.id);
}

/* With take, it makes the entry if there is none; otherwise that gives NULL. */
static cis_refusal_t *entry_of(uint64_t name, bool take)
{
    cis_refusal_t *entry = &table[name % ucs_static_array_size(table)];

    if (take && (entry->name != name)) {
        *entry = (cis_refusal_t){.name = name};
    }

    return (entry->name == name) ? entry : NULL;
}

static cis_reason_t recall(uint64_t name)
{
    const cis_refusal_t *entry = entry_of(name, false);

    return ((entry != NULL) && (entry->in_a_row >= CIS_LASTING) &&
            (cis_now() < entry->retry_at))
               ? entry->reason
               : CIS_USABLE;
}

cis_reason_t cis_refusal_recall(const cis_key_t *key, int device)
{
    cis_reason_t reason = recall(buffer_of(key, device));

    return (reason != CIS_USABLE) ? reason : recall(route_of(key, device));
}

cis_reason_t cis_refusal_of_route(const cis_key_t *key, int device)
{
    const cis_refusal_t *entry = entry_of(route_of(key, device), false);

    return ((entry != NULL) && ((entry->reason == CIS_REASON_NO_PEER_ACCESS) ||
                                (entry->reason == CIS_REASON_NO_FABRIC)))
               ? entry->reason
               : CIS_NOT_YET;
}

static void note(uint64_t name, cis_reason_t reason)
{
    cis_refusal_t *entry = entry_of(name, reason != CIS_USABLE);

    if (entry == NULL) {
        return;
    }

    entry->reason   = reason;
    entry->in_a_row = (reason == CIS_USABLE) ? 0 : (entry->in_a_row + 1);
    entry->pause    = (entry->in_a_row <= CIS_LASTING)
                          ? CIS_FIRST_PAUSE
                          : ucs_min(2 * entry->pause, CIS_LAST_PAUSE);
    entry->retry_at = cis_now() + entry->pause;
}

void cis_refusal_note(const cis_key_t *key, int device, cis_reason_t reason)
{
    const cis_refusal_t *buffer = entry_of(buffer_of(key, device), false);
    const cis_refusal_t *route  = entry_of(route_of(key, device), false);

    /* These say nothing of the next key. */
    if ((reason == CIS_NOT_YET) || (reason == CIS_REASON_STALE_KEY) ||
        (reason == CIS_REASON_NO_CONTEXT)) {
        return;
    }

    /* One bad buffer must not close the route to the others. */
    if ((reason == CIS_USABLE) || (buffer == NULL) || (buffer->in_a_row == 0) ||
        ((route != NULL) && (route->in_a_row >= CIS_LASTING))) {
        note(route_of(key, device), reason);
    }
    note(buffer_of(key, device), reason);
}

bool cis_refusal_may_evict(const cis_key_t *key, int device)
{
    const cis_refusal_t *entry = entry_of(route_of(key, device), false);

    return (entry == NULL) || (cis_now() >= entry->evict_at);
}

void cis_refusal_stop_evicting(const cis_key_t *key, int device)
{
    entry_of(route_of(key, device), true)->evict_at =
        cis_now() + CIS_EVICTION_PAUSE;
}
