/* SPDX-License-Identifier: BSD-3-Clause
 * A peer's export as we know it, and the events that take it away.
 */
#include "import.h"
#include "state.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <math.h>
#include <stdlib.h>

#define CIS_VERIFIED_SLOTS 8

typedef struct {
    cis_mappings_t set;
    cis_conn_t *conn;
    /* Registrations up to this one may have been invalidated, and need the
     * exporter's word, unless they had it lately. */
    uint64_t max_invalidated;
    uint64_t verified[CIS_VERIFIED_SLOTS];
    unsigned next_slot;
    ucs_list_link_t pending_acks;
    ucs_list_link_t link;
} cis_import_t;

/* A REVOKE or INVALIDATE that has yet to take effect. */
typedef struct {
    uint64_t sequence;
    uint64_t registration; /* 0 for a REVOKE. */
    ucs_list_link_t link;
} cis_pending_ack_t;

static cis_import_t *import_of(cis_mappings_t *set)
{
    return ucs_container_of(set, cis_import_t, set);
}

cis_mappings_t *cis_import_find(const cis_key_body_t *key)
{
    return cis_table_get(&cis_importer.by_id, key->export_id.word[0]);
}

cis_mappings_t *cis_import_create(const cis_key_body_t *key, cis_conn_t *conn)
{
    cis_import_t *import = calloc(1, sizeof(*import));

    if ((import == NULL) ||
        !cis_table_set(&cis_importer.by_id, key->export_id.word[0], import)) {
        free(import);
        return NULL;
    }

    import->set.key     = *key;
    import->set.expires = conn == NULL;
    import->set.changed = cis_import_settle;
    import->conn        = conn;
    ucs_list_head_init(&import->set.list);
    ucs_list_head_init(&import->pending_acks);
    ucs_list_add_tail(&cis_importer.imports, &import->link);
    return &import->set;
}

static void hide(const cis_mappings_t *set)
{
    if (!set->revoked) {
        cis_table_remove(&cis_importer.by_id, set->key.export_id.word[0]);
    }
}

void cis_import_settle(cis_mappings_t *set)
{
    cis_import_t *import = import_of(set);
    cis_pending_ack_t *ack, *next;

    cis_mappings_settle(set);
    ucs_list_for_each_safe (ack, next, &import->pending_acks, link) {
        cis_message_t done = cis_message_make(CIS_MESSAGE_DONE, ack->sequence);

        done.first = ack->registration == 0;
        if (done.first ? cis_mappings_closed(set)
                       : !cis_mappings_pinned(set, ack->registration)) {
            if (import->conn != NULL) {
                cis_conn_send(import->conn, &done);
            }

            ucs_list_del(&ack->link);
            free(ack);
        }
    }

    if (ucs_list_is_empty(&set->list)) {
        hide(set);
        ucs_list_del(&import->link);
        free(import);
    }
}

cis_conn_t *cis_import_conn(cis_mappings_t *set)
{
    return import_of(set)->conn;
}

bool cis_import_trusts(cis_mappings_t *set, uint64_t registration)
{
    const cis_import_t *import = import_of(set);
    bool trusted               = registration > import->max_invalidated;

    for (unsigned i = 0; (i < CIS_VERIFIED_SLOTS) && !trusted; ++i) {
        trusted = (import->verified[i] == registration) && (registration != 0);
    }

    return trusted;
}

void cis_import_verify(cis_mappings_t *set, uint64_t registration,
                       uint64_t max_invalidated)
{
    cis_import_t *import = import_of(set);

    import->max_invalidated = ucs_max(import->max_invalidated, max_invalidated);
    if (!cis_import_trusts(set, registration)) {
        import->verified[import->next_slot++ % CIS_VERIFIED_SLOTS] =
            registration;
    }
}

cis_ctx_t *cis_imports_other_ctx(const cis_key_body_t *key, cis_ctx_t *ctx)
{
    cis_ctx_t *other = NULL;
    cis_import_t *import;

    ucs_list_for_each (import, &cis_importer.imports, link) {
        if ((other == NULL) && (import->set.key.kind == CIS_KIND_LEGACY) &&
            cis_id_equal(&import->set.key.process, &key->process)) {
            other = cis_mappings_other_ctx(&import->set, ctx);
        }
    }

    return other;
}

/* May free the import. */
static void import_revoke(cis_import_t *import, unsigned flags, const char *why)
{
    ucs_debug("cuda_safe: revoking " CIS_KEY_FMT ": %s",
              CIS_KEY_ARG(&import->set.key), why);
    hide(&import->set);
    cis_mappings_revoke(&import->set, flags);
    cis_import_settle(&import->set);
}

static void import_invalidate(cis_import_t *import, uint64_t registration)
{
    import->max_invalidated = ucs_max(import->max_invalidated, registration);
    for (unsigned i = 0; i < CIS_VERIFIED_SLOTS; ++i) {
        if (import->verified[i] == registration) {
            import->verified[i] = 0;
        }
    }

    cis_mappings_invalidate(&import->set, registration);
    cis_import_settle(&import->set);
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

bool cis_import_obey(cis_conn_t *conn, const cis_message_t *message)
{
    cis_message_t done = cis_message_make(CIS_MESSAGE_DONE, message->sequence);
    bool is_revoke     = message->type == CIS_MESSAGE_REVOKE;
    cis_import_t *import =
        cis_table_get(&cis_importer.by_id, message->export_id.word[0]);
    cis_pending_ack_t *ack;

    /* Our hang-up is the answer, once everything is closed. */
    if (!cis_process.running) {
        return true;
    }

    if ((import == NULL) || (import->conn != conn) ||
        !cis_id_equal(&import->set.key.export_id, &message->export_id)) {
        cis_conn_send(conn, &done);
        return true;
    }

    if ((!is_revoke && !is_new(import, message->registration)) ||
        ((ack = malloc(sizeof(*ack))) == NULL)) {
        return false;
    }

    ack->sequence     = message->sequence;
    ack->registration = is_revoke ? 0 : message->registration;
    ucs_list_add_tail(&import->pending_acks, &ack->link);
    if (is_revoke) {
        import_revoke(import, 0, "its owner asks");
    } else {
        import_invalidate(import, message->registration);
    }

    return true;
}

void cis_imports_orphan(const cis_conn_t *conn)
{
    cis_import_t *import, *next;

    ucs_list_for_each_safe (import, next, &cis_importer.imports, link) {
        if (import->conn == conn) {
            import->conn = NULL;
            import_revoke(import, CIS_BINDING_ORPHANED, "its owner is gone");
        }
    }
}

void cis_imports_supersede(const cis_key_body_t *key)
{
    cis_import_t *import, *next;

    ucs_list_for_each_safe (import, next, &cis_importer.imports, link) {
        const cis_key_body_t *old = &import->set.key;

        if ((old->base < (key->base + key->size)) &&
            (key->base < (old->base + old->size)) &&
            (old->serial < key->serial) &&
            cis_id_equal(&old->process, &key->process)) {
            import_revoke(import, 0, "its address is reused");
        }
    }
}

void cis_imports_retire_dead(void)
{
    unsigned deaths = cis_ctx_deaths;
    cis_import_t *import, *next;

    if (deaths != cis_importer.ctx_deaths_seen) {
        cis_importer.ctx_deaths_seen = deaths;
        ucs_list_for_each_safe (import, next, &cis_importer.imports, link) {
            cis_mappings_retire_dead(&import->set);
            cis_import_settle(&import->set);
        }
    }
}

void cis_imports_end_unlocking(void)
{
    cis_import_t *import, *next;

    while ((cis_importer.opening > 0) && cis_wait(INFINITY)) {
    }

    ucs_list_for_each_safe (import, next, &cis_importer.imports, link) {
        cis_mappings_end_pointers(&import->set);
        import_revoke(import, 0, "the last domain closes");
    }

    cis_cache_flush_unlocking(INFINITY);
    cis_table_clear(&cis_importer.by_id);
}
