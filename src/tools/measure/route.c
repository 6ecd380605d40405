/* SPDX-License-Identifier: BSD-3-Clause
 * Counts the bytes of one transport's put and get.
 */
#include "route.h"

#include "base/wire.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>
#include <uct/api/uct.h>

static const char *watched;
static uct_ep_put_zcopy_func_t real_put;
static uct_ep_get_zcopy_func_t real_get;
static _Thread_local size_t accepted;
static cis_device_address_t our_address;

static ucs_status_t count(ucs_status_t status, const uct_iov_t *iov,
                          size_t iovcnt)
{
    for (size_t i = 0; i < iovcnt && !UCS_STATUS_IS_ERR(status); ++i) {
        accepted += iov[i].length * iov[i].count;
    }
    return status;
}

static ucs_status_t counting_put(uct_ep_h ep, const uct_iov_t *iov,
                                 size_t iovcnt, uint64_t address,
                                 uct_rkey_t rkey, uct_completion_t *comp)
{
    return count(real_put(ep, iov, iovcnt, address, rkey, comp), iov, iovcnt);
}

static ucs_status_t counting_get(uct_ep_h ep, const uct_iov_t *iov,
                                 size_t iovcnt, uint64_t address,
                                 uct_rkey_t rkey, uct_completion_t *comp)
{
    return count(real_get(ep, iov, iovcnt, address, rkey, comp), iov, iovcnt);
}

/* cuda_safe can answer to stock's name, so ask whose code it is. */
static bool is_watched(uct_iface_h iface, const char *name)
{
    Dl_info module;
    const char *file;

    if (dladdr((void *)iface->ops.ep_put_zcopy, &module) == 0) {
        return false;
    }

    file = strrchr(module.dli_fname, '/');
    if (strstr(file ? file : module.dli_fname, "cudaipcsafe") != NULL) {
        name = "cuda_safe";
    }
    return strcmp(name, watched) == 0;
}

ucs_status_t uct_iface_open(uct_md_h md, uct_worker_h worker,
                            const uct_iface_params_t *params,
                            const uct_iface_config_t *config,
                            uct_iface_h *iface_p)
{
    __typeof__(uct_iface_open) *real = dlsym(RTLD_NEXT, "uct_iface_open");
    ucs_status_t status = real(md, worker, params, config, iface_p);

    if (status == UCS_OK && watched != NULL &&
        (params->open_mode & UCT_IFACE_OPEN_MODE_DEVICE) &&
        is_watched(*iface_p, params->mode.device.tl_name)) {
        uct_iface_ops_t *ops = &(*iface_p)->ops;

        real_put          = ops->ep_put_zcopy;
        real_get          = ops->ep_get_zcopy;
        ops->ep_put_zcopy = counting_put;
        ops->ep_get_zcopy = counting_get;
        if (strcmp(watched, "cuda_safe") == 0) {
            ops->iface_get_device_address(*iface_p,
                                          (uct_device_addr_t *)&our_address);
        }
    }
    return status;
}

void cis_route_watch(const char *transport)
{
    watched = transport;
}

const char *cis_route_watched(void)
{
    return watched;
}

uint64_t cis_route_fabric(void)
{
    return our_address.fabric;
}

size_t cis_route_take_bytes(void)
{
    size_t bytes = accepted;

    accepted = 0;
    return bytes;
}
