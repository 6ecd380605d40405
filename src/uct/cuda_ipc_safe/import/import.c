/* SPDX-License-Identifier: BSD-3-Clause
 * A peer's export as we know it, and the events that take it away.
 */
#include "import.h"
#include "base/thread.h"
#include "state.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <math.h>
#include <stdlib.h>

/* After this many invalidations, an import forgets which they were. */
#define CIS_MAX_INVALIDATIONS 1024

/* We hang up on an exporter that leaves this many answers unread, not counting
 * two for each import that we had of it at once. */
#define CIS_MAX_UNREAD_ANSWERS 131072

typedef struct {
    cis_mappings_t set;
    /* We hear of every invalidation once we have subscribed. Registrations up
     * to max_invalidated may have had theirs before, and need the exporter's
     * word. trust has what we know better. */
    bool subscribed;
    uint64_t max_invalidated;
    cis_table_t trust;
    unsigned invalidations;
    cis_reason_t refusal;
    ucs_list_link_t pending_acks;
    cis_range_t range;
    ucs_list_link_t link; /* The peer's. */
} cis_import_t;

/* A REVOKE or INVALIDATE that has yet to take effect. */
typedef struct {
    uint64_t sequence;
    uint64_t registration; /* 0 for a REVOKE. */
    cis_import_t *import;
    ucs_list_link_t link;
    ucs_list_link_t peer_link; /* To itself once the peer has given up. */
} cis_pending_ack_t;

static cis_import_t *import_of(cis_mappings_t *set)
{
    return ucs_container_of(set, cis_import_t, set);
}

static cis_import_t *import_at(cis_range_t *range)
{
    return ucs_container_of(range, cis_import_t, range);
}

cis_mappings_t *cis_import_find(const cis_key_body_t *key)
{
    return cis_table_get(&cis_importer.by_id, key->export_id.word[0]);
}

/* An exporter's word counts only for its own exports. */
static cis_import_t *import_named(const cis_peer_t *peer,
                                  const cis_message_t *message)
{
    cis_import_t *import =
        cis_table_get(&cis_importer.by_id, message->export_id.word[0]);

    return ((import != NULL) && (import->set.peer == peer) &&
            !import->set.expires &&
            cis_id_equal(&import->set.key.export_id, &message->export_id))
               ? import
               : NULL;
}

cis_mappings_t *cis_import_create(const cis_key_body_t *key, cis_peer_t *peer)
{
    cis_import_t *import = calloc(1, sizeof(*import));

    if ((import == NULL) ||
        !cis_table_set(&cis_importer.by_id, key->export_id.word[0], import)) {
        free(import);
        return NULL;
    }

    import->set.key     = *key;
    import->set.peer    = peer;
    import->set.expires = !peer->connected || (key->network == 0);
    import->set.changed = cis_import_settle;
    import->refusal     = CIS_REASON_STALE_KEY;
    ucs_list_head_init(&import->set.list);
    ucs_list_head_init(&import->pending_acks);
    ucs_list_add_tail(&peer->imports, &import->link);
    peer->most_imports += peer->import_count++ == peer->most_imports;
    cis_ranges_add(&cis_importer.by_range, &import->range, key->base,
                   key->base + key->size);
    return &import->set;
}

static void hide(const cis_mappings_t *set)
{
    if (!set->revoked) {
        cis_table_remove(&cis_importer.by_id, set->key.export_id.word[0]);
    }
}

static void send_done(cis_peer_t *peer, uint64_t sequence, bool took_close)
{
    cis_message_t done = cis_message_make(CIS_MESSAGE_DONE, sequence);

    done.first = took_close;
    if (peer->connected) {
        cis_conn_send(&peer->conn, &done);
    }
}

static void import_destroy(cis_import_t *import)
{
    cis_message_t done = cis_message_make(CIS_MESSAGE_DONE, CIS_UNSUBSCRIBE);
    cis_peer_t *peer   = import->set.peer;

    if (!import->set.revoked && !import->set.expires && peer->connected &&
        peer->extended) {
        done.export_id = import->set.key.export_id;
        cis_conn_send(&peer->conn, &done);
    }

    hide(&import->set);
    cis_ranges_remove(&cis_importer.by_range, &import->range);
    cis_table_clear(&import->trust);
    ucs_list_del(&import->link);
    free(import);
    if ((--peer->import_count == 0) && (peer->gone || !cis_process.running)) {
        cis_peers_sweep(!cis_process.running);
    }
}

void cis_import_settle(cis_mappings_t *set)
{
    cis_import_t *import = import_of(set);
    cis_pending_ack_t *ack, *next;

    cis_mappings_settle(set);
    ucs_list_for_each_safe (ack, next, &import->pending_acks, link) {
        /* With lazy closing, waiting for the close would not help the owner. */
        bool takes_close = (ack->registration == 0) &&
                           (cis_process.settings.close != CIS_CLOSE_LAZY);

        if (takes_close ? cis_mappings_closed(set)
                        : !cis_mappings_pinned(set, ack->registration)) {
            send_done(set->peer, ack->sequence, takes_close);
            ucs_list_del(&ack->link);
            ucs_list_del(&ack->peer_link);
            free(ack);
        }
    }

    if (ucs_list_is_empty(&set->list)) {
        import_destroy(import);
    }
}

/* The application may not call progress for a long time. */
static void want_pins_back(const cis_mappings_t *set, uint64_t registration)
{
    if (cis_mappings_pinned(set, registration)) {
        cis_importer.pins_wanted = true;
        cis_thread_wake(&cis_worker);
    }
}

/* May free the import. */
static void import_revoke(cis_import_t *import, unsigned flags, const char *why)
{
    ucs_debug("cuda_safe: revoking " CIS_KEY_FMT ": %s",
              CIS_KEY_ARG(&import->set.key), why);
    hide(&import->set);
    cis_mappings_revoke(&import->set, flags);
    want_pins_back(&import->set, 0);
    cis_import_settle(&import->set);
}

cis_trust_t cis_import_trust(cis_mappings_t *set, uint64_t registration)
{
    const cis_import_t *import = import_of(set);
    cis_trust_t trust = (uintptr_t)cis_table_get(&import->trust, registration);

    return ((trust == CIS_TRUST_UNKNOWN) &&
            (set->expires ||
             (import->subscribed && (registration > import->max_invalidated))))
               ? CIS_TRUST_GOOD
               : trust;
}

static bool set_trust(cis_import_t *import, uint64_t registration,
                      cis_trust_t trust)
{
    return cis_table_set(&import->trust, registration,
                         (void *)(uintptr_t)trust);
}

bool cis_import_note_asked(cis_mappings_t *set, uint64_t registration)
{
    return set_trust(import_of(set), registration, CIS_TRUST_ASKED);
}

static void forget_invalidations(cis_import_t *import, uint64_t latest)
{
    uint64_t registration;
    void *trust;

    kh_foreach(&import->trust, registration, trust, {
        if (((uintptr_t)trust == CIS_TRUST_STALE) && (registration > latest)) {
            latest = registration;
        }
    });

    import->max_invalidated = ucs_max(import->max_invalidated, latest);
    import->invalidations   = 0;
    cis_table_clear(&import->trust);
}

static void import_invalidate(cis_import_t *import, uint64_t registration,
                              unsigned flags)
{
    ucs_debug("cuda_safe: registration %" PRIu64 " of " CIS_KEY_FMT
              " is invalidated",
              registration, CIS_KEY_ARG(&import->set.key));
    if ((++import->invalidations > CIS_MAX_INVALIDATIONS) ||
        !set_trust(import, registration, CIS_TRUST_STALE)) {
        forget_invalidations(import, registration);
    }

    cis_mappings_flag(&import->set, registration,
                      CIS_BINDING_RETIRED | CIS_BINDING_REVOKED |
                          CIS_BINDING_FINAL | flags);
    want_pins_back(&import->set, registration);
    cis_import_settle(&import->set);
}

void cis_import_hear(cis_peer_t *peer, const cis_message_t *reply,
                     uint64_t registration)
{
    const unsigned lost  = CIS_BINDING_LOST_READS | CIS_BINDING_LOST_WRITES;
    cis_import_t *import = import_named(peer, reply);
    cis_reason_t reason  = cis_reason_from_wire(reply->reason);

    if (import == NULL) {
        return;
    }

    cis_wake_waiters();
    if (reason == CIS_USABLE) {
        import->subscribed = true;
        import->max_invalidated =
            ucs_max(import->max_invalidated, reply->registration);
        if (cis_import_trust(&import->set, registration) == CIS_TRUST_ASKED) {
            set_trust(import, registration, CIS_TRUST_GOOD);
        }
    } else if (reason == CIS_REASON_PEER_UNREACHABLE) {
        cis_table_remove(&import->trust, registration); /* Ask again. */
    } else if (import->subscribed || ((reason == CIS_REASON_STALE_KEY) &&
                                      (reply->registration != 0))) {
        /* The export lives, or we would have been told. */
        import_invalidate(import, registration, lost);
    } else {
        import->refusal = reason;
        import_revoke(import, lost, "its owner refuses it");
    }
}

cis_reason_t cis_import_refusal(cis_mappings_t *set)
{
    return import_of(set)->refusal;
}

/* An honest exporter invalidates a registration once. */
static bool is_new(const cis_import_t *import, uint64_t registration)
{
    const cis_pending_ack_t *ack;

    ucs_list_for_each (ack, &import->pending_acks, link) {
        if (ack->registration == registration) {
            return false;
        }
    }

    return registration != 0;
}

static bool add_ack(cis_import_t *import, uint64_t sequence,
                    uint64_t registration)
{
    cis_pending_ack_t *ack = malloc(sizeof(*ack));

    if (ack != NULL) {
        *ack = (cis_pending_ack_t){.sequence     = sequence,
                                   .registration = registration,
                                   .import       = import};
        ucs_list_add_tail(&import->pending_acks, &ack->link);
        ucs_list_add_tail(&import->set.peer->pending_acks, &ack->peer_link);
    }

    return ack != NULL;
}

/* A free may follow a put that its owner saw arrive, so only reads are lost. */
static unsigned lost_after_giving_up(uint64_t registration)
{
    return CIS_BINDING_LOST_READS |
           ((registration != 0) ? CIS_BINDING_LOST_WRITES : 0);
}

bool cis_import_obey(cis_peer_t *peer, const cis_message_t *message)
{
    cis_import_t *import  = import_named(peer, message);
    bool is_revoke        = message->type == CIS_MESSAGE_REVOKE;
    uint64_t registration = is_revoke ? 0 : message->registration;
    unsigned flags        = (message->sequence <= peer->given_up)
                                ? lost_after_giving_up(registration)
                                : 0;

    peer->last_notice = message->sequence;
    cis_wake_waiters();
    if (peer->conn.queued >=
        (CIS_MAX_UNREAD_ANSWERS + (2 * peer->most_imports))) {
        return false;
    }

    /* Our hang-up is the answer, once everything is closed. */
    if (!cis_process.running) {
        return true;
    }

    if (import == NULL) {
        send_done(peer, message->sequence, false);
        return true;
    }

    if ((!is_revoke && !is_new(import, registration)) ||
        !add_ack(import, message->sequence, registration)) {
        return false;
    }

    if (is_revoke) {
        import_revoke(import, flags, "its owner asks");
    } else {
        import_invalidate(import, registration, flags);
    }

    return true;
}

void cis_imports_catch_up_unlocking(cis_peer_t *peer)
{
    cis_pending_ack_t *ack, *next;
    uint64_t given_up;
    double deadline;

    if ((peer == NULL) || !cis_peer_has_news(peer)) {
        return;
    }

    given_up = cis_peer_given_up(peer);
    deadline = cis_now() + cis_process.settings.peer_timeout;
    ++peer->waiters;
    while (peer->connected && (peer->last_notice < given_up) &&
           cis_wait(deadline)) {
    }
    --peer->waiters;

    ucs_list_for_each_safe (ack, next, &peer->pending_acks, peer_link) {
        if (ack->sequence > given_up) {
            break;
        }

        cis_mappings_flag(&ack->import->set, ack->registration,
                          lost_after_giving_up(ack->registration));
        ucs_list_del(&ack->peer_link);
        ucs_list_head_init(&ack->peer_link);
    }

    peer->given_up = given_up;
}

bool cis_import_next_chunk_unlocking(const cis_span_key_t *span, uint64_t start,
                                     uint64_t end, cis_key_body_t *chunk)
{
    cis_imports_catch_up_unlocking(cis_peer_find(&span->process));
    cis_ranges_for_each (range, &cis_importer.by_range, start, end) {
        const cis_import_t *import = import_at(range);
        const cis_key_body_t *key  = &import->set.key;

        if (cis_key_is_chunk(key) &&
            cis_id_equal(&key->ticket.segment.id, &span->segment.id) &&
            (key->serial <= span->serial) && !import->set.revoked &&
            import->subscribed && (import->set.peer->page != NULL)) {
            *chunk = *key;
            return true;
        }
    }

    return false;
}

void cis_imports_orphan(cis_peer_t *peer)
{
    const cis_page_t *page = peer->page;
    bool in_order =
        (page != NULL) && __atomic_load_n(&page->leaving, __ATOMIC_SEQ_CST);
    /* Not final: it may only have dropped us, as a new connection would show.
     */
    unsigned flags =
        CIS_BINDING_LOST_READS | (in_order ? 0 : CIS_BINDING_LOST_WRITES);
    cis_import_t *import, *next;

    ucs_list_for_each_safe (import, next, &peer->imports, link) {
        if (!import->set.expires) {
            import_revoke(import, flags, "its owner is gone");
        }
    }
}

static bool is_superseded(const cis_key_body_t *old, const cis_key_body_t *key)
{
    /* A run of chunks that crosses reservations lives beside its chunks. */
    bool may_coexist = (old->kind == CIS_KIND_VMM) &&
                       (key->kind == CIS_KIND_VMM) &&
                       (cis_key_is_chunk(old) != cis_key_is_chunk(key));

    return !may_coexist && (old->serial < key->serial) &&
           cis_id_equal(&old->process, &key->process);
}

void cis_imports_supersede(const cis_key_body_t *key)
{
    cis_ranges_for_each (range, &cis_importer.by_range, key->base,
                         key->base + key->size) {
        cis_import_t *import = import_at(range);

        if (!import->set.revoked && is_superseded(&import->set.key, key)) {
            import_revoke(import, CIS_BINDING_FINAL, "its address is reused");
        }
    }
}

/* Those share one pointer, and are not in each other's way. */
static bool is_same_pool_allocation(const cis_key_body_t *a,
                                    const cis_key_body_t *b)
{
    return (a->kind == CIS_KIND_POOL) &&
           (memcmp(a->ticket.pool_pointer, b->ticket.pool_pointer,
                   CIS_OPAQUE_SIZE) == 0);
}

/* An exporter has a new id after reopening its domain, so any peer's count. */
cis_obstacle_t cis_imports_clear_way(const cis_key_body_t *key)
{
    cis_obstacle_t worst = CIS_OBSTACLE_NONE;

    /* Runs of chunks overlap while they live. */
    if ((key->kind != CIS_KIND_VMM) || cis_key_is_chunk(key)) {
        cis_imports_supersede(key);
    }

    cis_ranges_for_each (range, &cis_importer.by_range, key->base,
                         key->base + key->size) {
        cis_mappings_t *set = &import_at(range)->set;

        if (cis_key_is_chunk(key) && cis_key_is_chunk(&set->key) &&
            cis_id_equal(&set->key.ticket.segment.id,
                         &key->ticket.segment.id)) {
            /* Whatever it is closed for, it has our place in the mirror. */
            worst = ucs_max(worst, cis_mappings_hurry(set));
        } else if (key->kind == CIS_KIND_VMM) {
            /* Not in the way, but nothing else would make lazy closing close
             * it. */
            if (set->revoked &&
                cis_id_equal(&set->key.process, &key->process)) {
                cis_mappings_hurry(set);
            }
        } else if (set->revoked && (set->key.kind == key->kind)) {
            cis_obstacle_t obstacle = cis_mappings_hurry(set);

            if (!is_same_pool_allocation(&set->key, key) &&
                ((obstacle == CIS_OBSTACLE_CLOSING) ||
                 is_superseded(&set->key, key))) {
                worst = ucs_max(worst, obstacle);
            }
        }
    }

    return worst;
}

cis_ctx_t *cis_imports_other_ctx(cis_peer_t *peer, cis_ctx_t *ctx)
{
    cis_import_t *import;

    ucs_list_for_each (import, &peer->imports, link) {
        cis_ctx_t *other = cis_mappings_other_ctx(&import->set, ctx);

        if ((other != NULL) && (import->set.key.kind == CIS_KIND_LEGACY)) {
            return other;
        }
    }

    return NULL;
}

bool cis_imports_in_use(cis_peer_t *peer, int device)
{
    cis_import_t *import;

    ucs_list_for_each (import, &peer->imports, link) {
        if (cis_mappings_in_use(&import->set, device)) {
            return true;
        }
    }

    return false;
}

bool cis_imports_drop_idle(cis_peer_t *peer, int device, bool is_eviction)
{
    unsigned count = 0;
    cis_import_t *import;

    ucs_list_for_each (import, &peer->imports, link) {
        count += cis_mappings_drop_idle(&import->set, device);
    }

    cis_stats[CIS_STAT_EVICTIONS] += is_eviction ? count : 0;
    return count > 0;
}

bool cis_imports_evict_unwatched(const cis_key_body_t *key, int device)
{
    unsigned count = 0;

    cis_ranges_for_each (range, &cis_importer.by_range, key->base,
                         key->base + key->size) {
        cis_mappings_t *set = &import_at(range)->set;

        count += set->expires ? cis_mappings_drop_idle(set, device) : 0;
    }

    cis_stats[CIS_STAT_EVICTIONS] += count;
    return count > 0;
}

void cis_imports_retire_dead(void)
{
    unsigned deaths = cis_ctx_deaths;

    if (deaths != cis_importer.ctx_deaths_seen) {
        cis_importer.ctx_deaths_seen = deaths;
        cis_ranges_for_each (range, &cis_importer.by_range, 0, UINT64_MAX) {
            cis_mappings_retire_dead(&import_at(range)->set);
            cis_import_settle(&import_at(range)->set);
        }
    }
}

void cis_imports_end_unlocking(void)
{
    while ((cis_importer.opening > 0) && cis_wait(INFINITY)) {
    }

    cis_ranges_for_each (range, &cis_importer.by_range, 0, UINT64_MAX) {
        cis_mappings_end_pointers(&import_at(range)->set);
        import_revoke(import_at(range), CIS_BINDING_FINAL,
                      "the last domain closes");
    }

    cis_cache_hurry_all();
    cis_cache_await_unlocking(INFINITY);
    cis_table_clear(&cis_importer.by_id);
}
