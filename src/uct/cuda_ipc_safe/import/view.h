/* SPDX-License-Identifier: BSD-3-Clause
 * An rkey's whole range at one run of our addresses, for the application's own
 * kernels: rkey_ptr, and the lists of UCP's device API.
 *
 * We cannot see those kernels, so a view pins its mappings. If the rkey's
 * chunks do not lie in order already, the view maps them again in a mirror of
 * its own. Any thread may call these, without the lock.
 */

#ifndef CIS_VIEW_H
#define CIS_VIEW_H

#include "rkey.h"

#include <ucs/type/status.h>

typedef struct cis_view cis_view_t;

/* Our address for the owner's, on the thread's device. It is good until the
 * rkey is released or the last domain closes. rkey may be NULL. */
ucs_status_t cis_view_pointer(cis_rkey_t *rkey, uint64_t remote,
                              void **local_p);

/* Yields a view without holes for a list, and our address minus the owner's.
 * The caller ends it with cis_view_put. */
ucs_status_t cis_view_get(cis_rkey_t *rkey, cis_view_t **view_p,
                          uint64_t *shift_p);

/* abandon is for a list whose end nobody will report. Each chunk then stays
 * until the rkey is released and the owner has taken it back, or until
 * cis_views_let_go. */
void cis_view_put(cis_view_t *view, bool abandon);

/* Ends the abandoned views of a process, or all if that is NULL. */
void cis_views_let_go(const cis_id_t *process);

/* The application has released the rkey. */
void cis_views_end_key(cis_rkey_t *rkey);

/* Unpins what no abandoned list can use any more. Returns whether there are
 * such lists. */
bool cis_views_collect(void);

/* The same for the worker. False if another thread is at work on views. */
bool cis_views_try_collect(void);

/* The views of mappings in ctx lose their memory, or all do if that is NULL. */
void cis_views_end(const cis_ctx_t *ctx);

#endif
