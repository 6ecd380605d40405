/* SPDX-License-Identifier: BSD-3-Clause
 * The exporter's end of the channel: answers importers, and tells them when
 * memory or a registration ends. Call everything with the lock held.
 */
#ifndef CIS_SERVER_H
#define CIS_SERVER_H

#include "export/export.h"

/* Beyond these limits a client is dropped. A stranger is one that has not yet
 * named an export; it also has only PEER_TIMEOUT to do so. */
#define CIS_MAX_CLIENTS           1024
#define CIS_MAX_STRANGERS         128
#define CIS_MAX_STRANGER_REQUESTS 64
#define CIS_MAX_UNREAD_REPLIES    256
#define CIS_MAX_UNANSWERED        65536

/* The answers that one caller is going to wait for. Start it at zero. */
typedef struct {
    unsigned pending;
} cis_acks_t;

bool cis_server_start(void);

/* Whether any importer would have to be told of a free. */
bool cis_server_has_subscribers(void);

/* Each tells the export's importers. Unless acks is NULL, the caller must pass
 * it to cis_server_await before it releases the lock. */
void cis_server_revoke(cis_export_t *export, cis_acks_t *acks);
void cis_server_invalidate(cis_export_t *export, uint64_t registration,
                           cis_acks_t *acks);

/* Waits, without the lock meanwhile. An importer that misses the deadline is
 * not waited for again until it has caught up, or closed something else. */
void cis_server_await(cis_acks_t *acks, double deadline);

#endif
