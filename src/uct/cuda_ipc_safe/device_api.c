/* SPDX-License-Identifier: BSD-3-Clause
 * UCP's device API.
 */
#include "device_api.h"
#include "copy/release.h"
#include "cuda/ctx_list.h"
#include "import/peer.h"

#include <stdlib.h>

/* UCT_DEVICE_TL_CUDA_IPC. It makes UCX's device code add the element's offset
 * to an address and copy, which is right for us too. */
static const uint8_t transport_id = 1;

typedef struct {
    cis_binding_t *pin;
    uint64_t end;
} cis_element_t;

/* An allocation or a chunk of an element that nobody will release. */
typedef struct {
    cis_binding_t *binding;
    ucs_list_link_t link;
} cis_hold_t;

/* Taken before the lock. It guards what follows. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(eps);
static UCS_LIST_HEAD(holds);
static atomic_bool holds_any, awaits_a_key;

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
    pthread_mutex_lock(&mutex);
    ucs_list_add_tail(&eps, &ep->link);
    pthread_mutex_unlock(&mutex);
    return UCS_OK;
}

void cis_device_element_release(void *handle)
{
    cis_element_t *element = handle;

    if (!cis_is_forked()) {
        cis_pin_release(element->pin, element->end);
        free(element);
    }
}

/* With the mutex held. */
static bool has_ep(const cis_id_t *peer)
{
    const cis_device_ep_t *ep;

    ucs_list_for_each (ep, &eps, link) {
        if (cis_id_equal(&ep->peer, peer)) {
            return true;
        }
    }

    return false;
}

/* With the mutex held. Unless it is NULL, gone is a peer whose last endpoint
 * has closed. */
static void collect(const cis_id_t *gone)
{
    const unsigned dead = CIS_BINDING_REVOKED | CIS_BINDING_RELEASED;
    cis_hold_t *hold, *next;
    bool awaits = false;

    /* A key that is released behind our back must find this set. */
    awaits_a_key = true;
    ucs_list_for_each_safe (hold, next, &holds, link) {
        cis_binding_t *binding = hold->binding;
        unsigned state = cis_pin_state(binding, binding->window.base + 1);

        if (((state & dead) == dead) || ucs_list_is_empty(&eps) ||
            ((gone != NULL) && cis_id_equal(gone, &binding->peer->process))) {
            cis_binding_let_go(binding);
            ucs_list_del(&hold->link);
            free(hold);
        } else {
            awaits |= (state & CIS_BINDING_REVOKED) != 0;
        }
    }

    awaits_a_key = awaits;
    holds_any    = !ucs_list_is_empty(&holds);
}

bool cis_device_holds_any(void)
{
    return holds_any && !cis_is_forked();
}

bool cis_device_awaits_a_key(void)
{
    return awaits_a_key && !cis_is_forked();
}

void cis_device_collect(void)
{
    if (cis_device_holds_any()) {
        pthread_mutex_lock(&mutex);
        collect(NULL);
        pthread_mutex_unlock(&mutex);
    }
}

/* The mutex's holder may be waiting for the worker. */
static bool collect_on_worker(void)
{
    if (pthread_mutex_trylock(&mutex) != 0) {
        return true;
    }

    collect(NULL);
    pthread_mutex_unlock(&mutex);
    return false;
}

void cis_device_ep_close(cis_device_ep_t *ep)
{
    cis_scope_t scope = CIS_SCOPE_INIT;

    if (ep->ctx == NULL) {
        return;
    }

    if (cis_scope_enter(&scope, ep->ctx) == CUDA_SUCCESS) {
        CIS_CU_RELEASE(MemFree, ep->address);
    }
    cis_scope_leave(&scope);
    cis_ctx_put(ep->ctx);
    ep->ctx = NULL;

    pthread_mutex_lock(&mutex);
    ucs_list_del(&ep->link);
    if (cis_device_holds_any() && !has_ep(&ep->peer)) {
        collect(&ep->peer);
    }
    pthread_mutex_unlock(&mutex);
}

/* With the mutex held. A key in many lists is held only once. */
static ucs_status_t hold_binding(cis_binding_t *binding)
{
    cis_hold_t *hold = malloc(sizeof(*hold));

    if (hold == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    if (cis_binding_hold(binding)) {
        hold->binding = binding;
        ucs_list_add_head(&holds, &hold->link);
        holds_any = true;
    } else {
        free(hold);
    }

    return UCS_OK;
}

/* Its chunks end one by one, so each is held on its own. */
static ucs_status_t hold_and_release(cis_element_t *element)
{
    ucs_status_t status = UCS_OK;

    cis_release_also(collect_on_worker);
    pthread_mutex_lock(&mutex);
    for (cis_binding_t *it = element->pin; (it != NULL) && (status == UCS_OK);
         it                = cis_pin_next(it, element->end)) {
        status = hold_binding(it);
    }

    /* The worker may have looked before the hold was there. */
    if (cis_pin_state(element->pin, element->end) & CIS_BINDING_REVOKED) {
        awaits_a_key = true;
    }
    pthread_mutex_unlock(&mutex);

    cis_device_element_release(element);
    return status;
}

static ucs_status_t pin_and_write(cis_element_t *element, cis_binding_t *rkey,
                                  void *target, bool on_device)
{
    cis_scope_t scope = CIS_SCOPE_INIT;
    ucs_status_t status;
    CUdevice device;

    if (CIS_CU(CtxGetDevice, &device) != CUDA_SUCCESS) {
        device = CIS_ANY_DEVICE;
    }

    status = cis_rkey_pin(rkey, rkey->window.base, rkey->window.size, device,
                          NULL, &scope, &element->pin);
    if ((status == UCS_OK) && !on_device) {
        memcpy(target, &element->pin->window.shift, sizeof(uint64_t));
    } else if ((status == UCS_OK) &&
               ((cis_scope_enter(&scope, element->pin->window.ctx) !=
                 CUDA_SUCCESS) ||
                (CIS_CU(MemcpyHtoD, (CUdeviceptr)target,
                        &element->pin->window.shift,
                        sizeof(uint64_t)) != CUDA_SUCCESS))) {
        cis_pin_release(element->pin, element->end);
        status = UCS_ERR_IO_ERROR;
    }

    cis_scope_leave(&scope);
    return status;
}

ucs_status_t cis_device_element_pack(uct_rkey_t rkey, void *element,
                                     bool on_device, void **handle_p)
{
    cis_binding_t *binding = cis_rkey_binding(rkey);
    ucs_status_t status;
    cis_element_t *added;

    if ((binding == NULL) || cis_is_forked()) {
        return UCS_ERR_INVALID_PARAM;
    }

    added = malloc(sizeof(*added));
    if (added == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    *added =
        (cis_element_t){.end = binding->window.base + binding->window.size};
    status = pin_and_write(added, binding, element, on_device);
    if (status != UCS_OK) {
        free(added);
    } else if (handle_p != NULL) {
        *handle_p = added;
    } else {
        status = hold_and_release(added);
    }

    return status;
}
