/* SPDX-License-Identifier: BSD-3-Clause
 * UCP's device API: what the application's own kernels need to reach a peer.
 *
 * We cannot see those kernels, so a list's mapping stays pinned. After 1.22.0,
 * UCX says when the list has gone. Before that it stays as long as a list could
 * be used: until the last endpoint that kernels have to its owner closes, or
 * until the key is released and the owner has taken the memory back, chunk by
 * chunk. Any thread may call these, without the lock.
 */
#ifndef CIS_DEVICE_API_H
#define CIS_DEVICE_API_H

#include "import/rkey.h"

#include <ucs/sys/topo/base/topo.h>

/* An endpoint as kernels see it. A zeroed one is closed. */
typedef struct {
    CUdeviceptr address;
    cis_ctx_t *ctx;
    cis_id_t peer;
    ucs_list_link_t link;
} cis_device_ep_t;

/* The thread's GPU as UCX numbers it, or UCS_SYS_DEVICE_ID_UNKNOWN. */
ucs_sys_device_t cis_device_current_gpu(void);

/* Each does nothing if it is so already. */
ucs_status_t cis_device_ep_open(cis_device_ep_t *ep, const cis_id_t *peer);
void cis_device_ep_close(cis_device_ep_t *ep);

/* Maps the key for the thread's device, and writes our address minus the
 * owner's to element, which may be in device memory. With a handle_p, the
 * caller will call cis_device_element_release. */
ucs_status_t cis_device_element_pack(uct_rkey_t rkey, void *element,
                                     bool on_device, void **handle_p);
void cis_device_element_release(void *handle);

/* Whether anything is held for lists that nobody will release, and whether some
 * of that waits only for its key's release. Neither takes a lock. */
bool cis_device_holds_any(void);
bool cis_device_awaits_a_key(void);

/* Lets go of what no list can use any more. */
void cis_device_collect(void);

#endif
