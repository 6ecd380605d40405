/* SPDX-License-Identifier: BSD-3-Clause
 * Remote keys.
 */
#include "rkey.h"

ucs_status_t cis_rkey_unpack(const void *packed, ucs_sys_device_t local_device,
                             uct_rkey_t *rkey_p)
{
    return cis_lease_unpack(packed, local_device, rkey_p);
}

ucs_status_t cis_rkey_ptr(uct_rkey_t rkey, uint64_t remote, void **local_p)
{
    cis_lease_t *key = cis_rkey_lease(rkey);

    return (key == NULL) ? UCS_ERR_INVALID_PARAM
                         : cis_lease_pointer(key, remote, local_p);
}

void cis_rkey_release(uct_rkey_t rkey)
{
    cis_lease_t *key = cis_rkey_lease(rkey);

    if (key != NULL) {
        cis_lease_release(key);
    }
}

int cis_rkey_compare(uct_rkey_t left, uct_rkey_t right)
{
    const cis_lease_t *a = cis_rkey_lease(left), *b = cis_rkey_lease(right);

    return ((a == NULL) || (b == NULL)) ? (a != NULL) - (b != NULL)
                                        : cis_lease_compare(a, b);
}
