/* SPDX-License-Identifier: BSD-3-Clause
 * Preloaded, makes every tagged send lose its last byte without an error. */
#include <ucp/api/ucp.h>

#include <dlfcn.h>

ucs_status_ptr_t ucp_tag_send_nbx(ucp_ep_h ep, const void *buffer, size_t count,
                                  ucp_tag_t tag,
                                  const ucp_request_param_t *param)
{
    __typeof__(&ucp_tag_send_nbx) send = dlsym(RTLD_NEXT, "ucp_tag_send_nbx");

    return send(ep, buffer, count - 1, tag, param);
}
