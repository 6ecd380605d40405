/* SPDX-License-Identifier: BSD-3-Clause
 * Remote keys. A uct_rkey_t is a cis_binding_t that the caller owns. Any thread
 * may call these, without the lock.
 */
#ifndef CIS_RKEY_H
#define CIS_RKEY_H

#include "cuda/scope.h"
#include "mapping.h"
#include "pin.h"

#include <uct/api/uct.h>

/* NULL for UCT_INVALID_RKEY. */
static inline cis_binding_t *cis_rkey_binding(uct_rkey_t rkey)
{
    return (rkey == UCT_INVALID_RKEY) ? NULL : (cis_binding_t *)rkey;
}

/* UCS_OK or UCS_ERR_UNREACHABLE: on any other answer, and on any failure after
 * this point, UCP gives up instead of taking another route. local_device is
 * where the local buffer is expected, if that is known. Unless it is NULL,
 * make_way lets go of mappings that may be why an open was refused. */
ucs_status_t cis_rkey_unpack(const void *packed, ucs_sys_device_t local_device,
                             void (*make_way)(void), uct_rkey_t *rkey_p);

/* Safe at any time, also after the last domain has closed. */
void cis_rkey_release(uct_rkey_t rkey);

/* Orders keys; two are equal if they grant the same access. */
int cis_rkey_compare(uct_rkey_t left, uct_rkey_t right);

/* Our address for the exporter's, good until the key is released or the last
 * domain closes. */
ucs_status_t cis_rkey_ptr(uct_rkey_t rkey, uint64_t remote, void **local_p);

/* The calls below take a remote range that lies within the rkey's window. */

/* Pins it for a local buffer on device, opening what is missing, and proves the
 * pin's context in scope. owner is the buffer's context, if any. */
ucs_status_t cis_rkey_pin(cis_binding_t *rkey, uint64_t remote, size_t length,
                          int device, CUcontext owner, cis_scope_t *scope,
                          cis_binding_t **pin_p);

/* Pins it if it is open in ctx already, and makes no driver call. Or NULL. */
cis_binding_t *cis_rkey_pin_in(cis_binding_t *rkey, uint64_t remote,
                               size_t length, const cis_ctx_t *ctx);

/* For one who posts it in pieces, and must not begin if it has a hole. */
ucs_status_t cis_rkey_check_holes(cis_binding_t *rkey, uint64_t remote,
                                  size_t length);

/* Count the endpoints to a process. Once those and its rkeys are gone, its
 * mappings close. False if out of memory. */
bool cis_importer_add_ep(const cis_id_t *process);
void cis_importer_remove_ep(const cis_id_t *process);

/* Makes the closes that are left to the application's calls, if there are any.
 */
void cis_importer_progress(void);

#endif
