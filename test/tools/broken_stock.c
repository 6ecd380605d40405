/* SPDX-License-Identifier: BSD-3-Clause
 * Preloaded, breaks the processes that use stock: a tag send and a read of
 * 1 MiB crash, a larger put hangs, and a put of 64 KiB lands one byte late.
 * With CIS_BREAK_KERNEL set, only a tag send with the copy kernel on crashes.
 */
#include <ucp/api/ucp.h>

#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIB      ((size_t)1 << 20)
#define NEXT(fn) ((__typeof__(&(fn)))dlsym(RTLD_NEXT, #fn))

static bool breaks_kernel(void)
{
    return getenv("CIS_BREAK_KERNEL") != NULL;
}

static bool uses_stock(void)
{
    const char *tls = getenv("UCX_TLS");

    return !breaks_kernel() && tls != NULL && strstr(tls, "cuda_ipc") != NULL;
}

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                  ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    if (uses_stock() ||
        (breaks_kernel() && getenv("UCX_CUDA_IPC_SAFE_KERNEL") != NULL)) {
        raise(SIGKILL);
    }
    return NEXT(ucp_tag_send_nbx)(ep, buffer, count, tag, param);
}

ucs_status_ptr_t ucp_get_nbx(ucp_ep_h ep, void *buffer, size_t count,
                             uint64_t remote_addr, ucp_rkey_h rkey,
                             const ucp_request_param_t *param)
{
    if (uses_stock() && count == MIB) {
        raise(SIGKILL);
    }
    return NEXT(ucp_get_nbx)(ep, buffer, count, remote_addr, rkey, param);
}

ucs_status_ptr_t ucp_put_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                             uint64_t remote_addr, ucp_rkey_h rkey,
                             const ucp_request_param_t *param)
{
    while (uses_stock() && count > MIB) {
        pause();
    }
    remote_addr += uses_stock() && count == MIB / 16;
    return NEXT(ucp_put_nbx)(ep, buffer, count, remote_addr, rkey, param);
}
