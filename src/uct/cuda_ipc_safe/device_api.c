/* SPDX-License-Identifier: BSD-3-Clause
 * UCP's device API.
 */
#include "device_api.h"
#include "cuda/ctx_list.h"
#include "cuda/scope.h"
#include "import/view.h"

/* UCT_DEVICE_TL_CUDA_IPC. It makes UCX's device code add the element's offset
 * to an address and copy, which is right for us too. */
static const uint8_t transport_id = 1;

static UCS_LIST_HEAD(eps); /* Under the lock. */

ucs_sys_device_t cis_device_current_gpu(void)
{
    ucs_sys_device_t found;
    int domain, bus, slot;
    ucs_sys_bus_id_t id;
    CUdevice device;

    if ((CIS_CU(CtxGetDevice, &device) != CUDA_SUCCESS) ||
        (CIS_CU(DeviceGetAttribute, &domain, CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID,
                device) != CUDA_SUCCESS) ||
        (CIS_CU(DeviceGetAttribute, &bus, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID,
                device) != CUDA_SUCCESS) ||
        (CIS_CU(DeviceGetAttribute, &slot, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID,
                device) != CUDA_SUCCESS)) {
        return UCS_SYS_DEVICE_ID_UNKNOWN;
    }

    id = (ucs_sys_bus_id_t){.domain = domain, .bus = bus, .slot = slot};
    return (ucs_topo_find_device_by_bus_id(&id, &found) == UCS_OK)
               ? found
               : UCS_SYS_DEVICE_ID_UNKNOWN;
}

static CUresult allocate_in(cis_ctx_t *ctx, CUdeviceptr *address)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    CUresult result   = cis_scope_enter(&scope, ctx);

    if (result == CUDA_SUCCESS) {
        result = CIS_CU(MemAlloc, address, sizeof(transport_id));
    }

    if (result == CUDA_SUCCESS) {
        result =
            CIS_CU(MemcpyHtoD, *address, &transport_id, sizeof(transport_id));
        if (result != CUDA_SUCCESS) {
            CIS_CU_RELEASE(MemFree, *address);
        }
    }

    cis_scope_leave(&scope);
    return cis_driver_log("making a device endpoint", result);
}

ucs_status_t cis_device_ep_open(cis_device_ep_t *ep, const cis_id_t *peer)
{
    cis_ctx_t *ctx;

    if ((ep->ctx != NULL) &&
        (cis_ctx_probe(ep->ctx) != CUDA_ERROR_CONTEXT_IS_DESTROYED)) {
        return UCS_OK;
    }

    cis_device_ep_close(ep);
    ctx = cis_is_forked() ? NULL : cis_ctx_pick(CIS_ANY_DEVICE, NULL);
    if (ctx == NULL) {
        return UCS_ERR_NO_DEVICE;
    }

    if (allocate_in(ctx, &ep->address) != CUDA_SUCCESS) {
        cis_ctx_put(ctx);
        return UCS_ERR_IO_ERROR;
    }

    ep->ctx  = ctx;
    ep->peer = *peer;
    cis_lock();
    ucs_list_add_tail(&eps, &ep->link);
    cis_unlock();
    return UCS_OK;
}

void cis_device_ep_close(cis_device_ep_t *ep)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    bool was_last, peer_has_more = false;
    const cis_device_ep_t *other;

    if (ep->ctx == NULL) {
        return;
    }

    if (cis_scope_enter(&scope, ep->ctx) == CUDA_SUCCESS) {
        CIS_CU_RELEASE(MemFree, ep->address);
    }

    cis_scope_leave(&scope);
    cis_ctx_put(ep->ctx);
    ep->ctx = NULL;

    cis_lock();
    ucs_list_del(&ep->link);
    was_last = ucs_list_is_empty(&eps);
    ucs_list_for_each (other, &eps, link) {
        peer_has_more |= cis_id_equal(&other->peer, &ep->peer);
    }

    cis_unlock();
    if (!peer_has_more) {
        cis_views_let_go(was_last ? NULL : &ep->peer);
    }
}

static bool write_to_device(void *element, uint64_t shift)
{
    cis_ctx_t *ctx    = cis_ctx_pick(CIS_ANY_DEVICE, NULL);
    cis_scope_t scope = CIS_SCOPE_INIT;
    bool is_written;

    if (ctx == NULL) {
        return false;
    }

    is_written = (cis_scope_enter(&scope, ctx) == CUDA_SUCCESS) &&
                 (CIS_CU(MemcpyHtoD, (CUdeviceptr)element, &shift,
                         sizeof(shift)) == CUDA_SUCCESS);
    cis_scope_leave(&scope);
    cis_ctx_put(ctx);
    return is_written;
}

ucs_status_t cis_device_element_pack(uct_rkey_t rkey, void *element,
                                     bool on_device, void **handle_p)
{
    ucs_status_t status;
    cis_view_t *view;
    uint64_t shift;

    if (cis_is_forked()) {
        return UCS_ERR_INVALID_PARAM;
    }

    if (cis_rkey_of(rkey) == NULL) {
        if (handle_p != NULL) {
            *handle_p = NULL;
        }
        return UCS_OK;
    }

    status = cis_view_get(cis_rkey_of(rkey), &view, &shift);
    if (status != UCS_OK) {
        return status;
    }

    if (!on_device) {
        memcpy(element, &shift, sizeof(shift));
    } else if (!write_to_device(element, shift)) {
        cis_view_put(view, false);
        return UCS_ERR_IO_ERROR;
    }

    if (handle_p != NULL) {
        *handle_p = view;
    } else {
        cis_view_put(view, true);
    }

    return UCS_OK;
}

void cis_device_element_release(void *handle)
{
    if ((handle != NULL) && !cis_is_forked()) {
        cis_view_put(handle, false);
        cis_importer_progress(); /* The list may have been the last holder. */
    }
}
