/* SPDX-License-Identifier: BSD-3-Clause
 * The events that take mappings away from under their keys.
 */
#include "import/revoke.h"
#include "base/stats.h"
#include "import/mapping.h"
#include "runtime.h"

#include <math.h>
#include <stdlib.h>

/* May free the import. */
static void import_revoke(cis_import_t *import, unsigned lease_flags)
{
    cis_mapping_t *mapping;

    if (!import->revoked) {
        import->revoked = true;
        cis_table_remove(&cis_cache.imports, &import->entry);
    }

    ucs_list_for_each (mapping, &import->mappings, link) {
        cis_stats[CIS_STAT_REVOCATIONS] +=
            cis_process.running && (mapping->state == CIS_MAPPING_OPEN);
        cis_mapping_retire(mapping, CIS_LEASE_REVOKED | lease_flags);
    }

    cis_import_settle(import);
}

static void import_invalidate(cis_import_t *import, uint64_t registration)
{
    cis_mapping_t *mapping;
    cis_lease_t *lease;

    if (registration > import->doubtful) {
        import->doubtful = registration;
    }

    for (unsigned i = 0; i < CIS_VERIFIED_SLOTS; ++i) {
        if (import->verified[i] == registration) {
            import->verified[i] = 0;
        }
    }

    ucs_list_for_each (mapping, &import->mappings, link) {
        ucs_list_for_each (lease, &mapping->leases, link) {
            if (lease->registration == registration) {
                atomic_fetch_or(&lease->state,
                                CIS_LEASE_RETIRED | CIS_LEASE_REVOKED);
            }
        }
    }

    cis_import_settle(import);
}

/* An honest exporter invalidates a registration once. */
static bool is_new(const cis_import_t *import, uint64_t registration)
{
    const cis_debt_t *debt;

    ucs_list_for_each (debt, &import->debts, link) {
        if (debt->registration == registration) {
            return false;
        }
    }

    return registration != 0;
}

bool cis_revoke_obey(cis_peer_t *peer, const cis_message_t *notice)
{
    cis_message_t done   = cis_message_make(CIS_MESSAGE_DONE, notice->sequence);
    cis_import_t *import = cis_import_find(notice->export_id.word[0]);
    bool is_revoke       = notice->type == CIS_MESSAGE_REVOKE;
    cis_debt_t *debt;

    /* Our hang-up is the answer, once everything is closed. */
    if (!cis_process.running) {
        return true;
    }

    if ((import == NULL) || (import->peer != peer) ||
        !cis_id_equal(&import->key.export_id, &notice->export_id)) {
        cis_conn_send(&peer->conn, &done);
        return true;
    }

    if (!is_revoke && !is_new(import, notice->registration)) {
        return false;
    }

    debt = malloc(sizeof(*debt));
    if (debt == NULL) {
        return false;
    }

    debt->sequence     = notice->sequence;
    debt->registration = is_revoke ? 0 : notice->registration;
    ucs_list_add_tail(&import->debts, &debt->link);

    if (is_revoke) {
        import_revoke(import, 0);
    } else {
        import_invalidate(import, notice->registration);
    }

    return true;
}

void cis_revoke_peer(const cis_peer_t *peer)
{
    cis_import_t *import, *next;

    ucs_list_for_each_safe (import, next, &cis_cache.all_imports, link) {
        if (import->peer == peer) {
            import->peer = NULL;
            import_revoke(import, CIS_LEASE_ORPHANED);
        }
    }
}

void cis_revoke_superseded(const cis_key_body_t *key)
{
    cis_import_t *import, *next;

    ucs_list_for_each_safe (import, next, &cis_cache.all_imports, link) {
        const cis_key_body_t *old = &import->key;

        if ((old->base < (key->base + key->size)) &&
            (key->base < (old->base + old->size)) &&
            (old->serial < key->serial) &&
            cis_id_equal(&old->process, &key->process)) {
            import_revoke(import, 0);
        }
    }
}

void cis_revoke_dead_contexts(void)
{
    static unsigned deaths_seen;
    unsigned deaths = atomic_load(&cis_ctx_deaths);
    cis_import_t *import, *next;
    cis_mapping_t *mapping;

    if (deaths == deaths_seen) {
        return;
    }

    deaths_seen = deaths;
    ucs_list_for_each_safe (import, next, &cis_cache.all_imports, link) {
        ucs_list_for_each (mapping, &import->mappings, link) {
            if ((mapping->state == CIS_MAPPING_OPEN) &&
                cis_ctx_is_dead(mapping->place.ctx)) {
                cis_mapping_retire(mapping, 0);
            }
        }

        cis_import_settle(import);
    }
}

void cis_revoke_all(void)
{
    cis_import_t *import, *next;
    cis_mapping_t *mapping;
    cis_lease_t *lease;

    ucs_list_for_each_safe (import, next, &cis_cache.all_imports, link) {
        ucs_list_for_each (mapping, &import->mappings, link) {
            ucs_list_for_each (lease, &mapping->leases, link) {
                atomic_fetch_and(&lease->state, ~CIS_LEASE_POINTER);
            }
        }

        import_revoke(import, 0);
    }

    cis_cache_flush(INFINITY);
    cis_cache_free_tables();
}
