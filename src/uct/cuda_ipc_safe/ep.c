/* SPDX-License-Identifier: BSD-3-Clause
 * The endpoint.
 */
#include "ep.h"
#include "base/wire.h"
#include "copy/drain.h"
#include "copy/flush.h"
#include "cuda/ctx_list.h"

#include <ucs/debug/log_def.h>

#include <stdlib.h>

static cis_ep_t *ep_of(uct_ep_h tl_ep)
{
    return ucs_derived_of(tl_ep, cis_ep_t);
}

ucs_status_t cis_ep_create(const uct_ep_params_t *params,
                           cis_iface_queue_t *parent, uct_ep_h *ep_p)
{
    cis_id_t peer;
    cis_ep_t *ep;

    if (!(params->field_mask & UCT_EP_PARAM_FIELD_IFACE_ADDR) ||
        !cis_iface_address_parse(params->iface_addr, CIS_ABI_LENGTH_UNKNOWN,
                                 &peer)) {
        ucs_error("cuda_safe: an endpoint needs the iface address of a peer "
                  "that uct_iface_is_reachable accepts");
        return UCS_ERR_INVALID_PARAM;
    }

    ep = calloc(1, sizeof(*ep));
    if ((ep == NULL) || cis_is_forked() ||
        !cis_ep_queue_init(&ep->queue, parent, &peer)) {
        free(ep);
        return UCS_ERR_NO_MEMORY;
    }

    cis_ctx_note_current();
    ep->super.iface = params->iface;
    *ep_p           = &ep->super;
    return UCS_OK;
}

void cis_ep_destroy(uct_ep_h tl_ep)
{
    if (!cis_is_forked()) {
        cis_device_ep_close(&ep_of(tl_ep)->device);
        cis_ep_queue_cleanup(&ep_of(tl_ep)->queue);
        free(tl_ep);
    }
}

ucs_status_t cis_ep_put_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                              size_t iov_count, uint64_t remote,
                              uct_rkey_t rkey, uct_completion_t *comp)
{
    return cis_ep_queue_post(&ep_of(tl_ep)->queue, CIS_PUT, iov, iov_count,
                             remote, rkey, comp);
}

ucs_status_t cis_ep_get_zcopy(uct_ep_h tl_ep, const uct_iov_t *iov,
                              size_t iov_count, uint64_t remote,
                              uct_rkey_t rkey, uct_completion_t *comp)
{
    return cis_ep_queue_post(&ep_of(tl_ep)->queue, CIS_GET, iov, iov_count,
                             remote, rkey, comp);
}

ucs_status_t cis_ep_post_list(uct_ep_h tl_ep, bool is_put,
                              const cis_list_t *list, uct_completion_t *comp)
{
    return cis_ep_queue_post_list(&ep_of(tl_ep)->queue,
                                  is_put ? CIS_PUT : CIS_GET, list, comp);
}

ucs_status_t cis_ep_get_device_ep(uct_ep_h tl_ep, void **device_ep_p)
{
    cis_ep_t *ep = ep_of(tl_ep);
    ucs_status_t status =
        cis_device_ep_open(&ep->device, &ep->queue.peer->process);

    *device_ep_p = (void *)ep->device.address;
    return status;
}

ucs_status_t cis_ep_flush(uct_ep_h tl_ep, unsigned flags,
                          uct_completion_t *comp)
{
    return cis_ep_queue_flush(&ep_of(tl_ep)->queue,
                              flags & UCT_FLUSH_FLAG_CANCEL, comp);
}

ucs_status_t cis_ep_fence(uct_ep_h tl_ep, unsigned flags)
{
    cis_ep_queue_t *ep = &ep_of(tl_ep)->queue;

    return cis_iface_queue_fence(ep->queue->iface, ep);
}

/* UCP leaves keepalive to a stream that has active messages. */
ucs_status_t cis_ep_check(uct_ep_h tl_ep, unsigned flags,
                          uct_completion_t *comp)
{
    return UCS_ERR_UNSUPPORTED;
}

/* A post never lacks resources, so nothing has to wait: busy means retry. */
ucs_status_t cis_ep_pending_add(uct_ep_h tl_ep, uct_pending_req_t *request,
                                unsigned flags)
{
    return UCS_ERR_BUSY;
}

void cis_ep_pending_purge(uct_ep_h tl_ep, uct_pending_purge_callback_t callback,
                          void *arg)
{
}

bool cis_ep_is_connected(uct_ep_h tl_ep, const cis_abi_address_t *address)
{
    cis_id_t process;

    return cis_iface_address_parse(address->iface, address->iface_length,
                                   &process) &&
           cis_id_equal(&process, &ep_of(tl_ep)->queue.peer->process);
}
