/* SPDX-License-Identifier: BSD-3-Clause
 * UCP's device API.
 */
#include "device_api.h"
#include "base/table.h"
#include "copy/release.h"
#include "cuda/ctx_list.h"
#include "import/peer.h"

#include <stdlib.h>

/* UCT_DEVICE_TL_CUDA_IPC. It makes UCX's device code add the element's offset
 * to an address and copy, which is right for us too. */
static const uint8_t transport_id = 1;

typedef struct cis_element {
    cis_binding_t *pin;
    uint64_t end;
    ucs_list_link_t link;
    struct cis_element *next_dead;
} cis_element_t;

/* Taken before the lock. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Under it: open endpoints, and elements that nobody will release, of which
 * the table has the latest for each pin. */
static UCS_LIST_HEAD(eps);
static UCS_LIST_HEAD(elements);
static cis_table_t by_pin;
static atomic_bool has_elements;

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

/* With the mutex held. Of many chunks, the first decides. */
static bool is_dead(const cis_element_t *element, const cis_id_t *gone)
{
    const unsigned dead = CIS_BINDING_REVOKED | CIS_BINDING_RELEASED;

    return ((cis_pin_state(element->pin, element->pin->window.base + 1) &
             dead) == dead) ||
           ucs_list_is_empty(&eps) ||
           ((gone != NULL) && cis_id_equal(gone, &element->pin->peer->process));
}

/* Unless it is NULL, gone is a peer whose last endpoint has closed. */
static void collect_and_unlock(const cis_id_t *gone)
{
    cis_element_t *element, *next;
    cis_element_t *dead = NULL;

    ucs_list_for_each_safe (element, next, &elements, link) {
        if (is_dead(element, gone)) {
            if (cis_table_get(&by_pin, (uintptr_t)element->pin) == element) {
                cis_table_remove(&by_pin, (uintptr_t)element->pin);
            }
            ucs_list_del(&element->link);
            element->next_dead = dead;
            dead               = element;
        }
    }
    has_elements = !ucs_list_is_empty(&elements);
    if (!has_elements) {
        cis_table_clear(&by_pin);
    }
    pthread_mutex_unlock(&mutex);

    for (; dead != NULL; dead = next) {
        next = dead->next_dead;
        cis_device_element_release(dead);
    }
}

void cis_device_elements_collect(void)
{
    if (has_elements && !cis_is_forked()) {
        pthread_mutex_lock(&mutex);
        collect_and_unlock(NULL);
    }
}

/* The mutex's holder may be waiting for the worker. */
static bool collect_on_worker(void)
{
    if (pthread_mutex_trylock(&mutex) != 0) {
        return true;
    }

    collect_and_unlock(NULL);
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
    if (has_elements && !cis_is_forked() && !has_ep(&ep->peer)) {
        collect_and_unlock(&ep->peer);
    } else {
        pthread_mutex_unlock(&mutex);
    }
}

/* A key in many lists needs only one pin. */
static void keep(cis_element_t *element)
{
    const cis_element_t *other;
    bool is_kept;

    pthread_mutex_lock(&mutex);
    other   = cis_table_get(&by_pin, (uintptr_t)element->pin);
    is_kept = (other != NULL) && (other->end >= element->end);
    if (!is_kept) {
        /* If this fails, the next list just pins it again. */
        cis_table_set(&by_pin, (uintptr_t)element->pin, element);
        ucs_list_add_head(&elements, &element->link);
        has_elements = true;
        cis_release_also(collect_on_worker);
    }
    pthread_mutex_unlock(&mutex);

    if (is_kept) {
        cis_device_element_release(element);
    }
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
        keep(added);
    }

    return status;
}
