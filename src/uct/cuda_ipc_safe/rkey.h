/* SPDX-License-Identifier: BSD-3-Clause
 * Remote keys. The functions are the callbacks of abi/abi.h, and any thread
 * may call them. A uct_rkey_t is a cis_lease_t that the caller owns.
 */
#ifndef CIS_RKEY_H
#define CIS_RKEY_H

#include "abi/abi.h"
#include "import/rkey.h"

/* NULL for UCT_INVALID_RKEY. */
static inline cis_lease_t *cis_rkey_lease(uct_rkey_t rkey)
{
    return (rkey == UCT_INVALID_RKEY) ? NULL : (cis_lease_t *)rkey;
}

/* UCS_OK or UCS_ERR_UNREACHABLE: on any other answer, and on any failure after
 * this point, UCP gives up instead of taking another route. */
ucs_status_t cis_rkey_unpack(const void *packed, ucs_sys_device_t local_device,
                             uct_rkey_t *rkey_p);

ucs_status_t cis_rkey_ptr(uct_rkey_t rkey, uint64_t remote, void **local_p);
void cis_rkey_release(uct_rkey_t rkey);
int cis_rkey_compare(uct_rkey_t left, uct_rkey_t right);

#endif
