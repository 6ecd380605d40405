/* SPDX-License-Identifier: BSD-3-Clause
 * UCP's device API: what the application's own kernels need to reach a peer.
 *
 * A list's element is a view (see import/view.h). After 1.22.0, UCX says when
 * the list has gone. Before that the view is abandoned, and ends at the latest
 * with the last endpoint that kernels have to its owner. Any thread may call
 * these, without the lock.
 */

#ifndef CIS_DEVICE_API_H
#define CIS_DEVICE_API_H

#include "import/importer.h"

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
 * caller will call cis_device_element_release. An element with no key is
 * local memory, of which a kernel needs only the address. */
ucs_status_t cis_device_element_pack(uct_rkey_t rkey, void *element,
                                     bool on_device, void **handle_p);
void cis_device_element_release(void *handle);

#endif
