/* SPDX-License-Identifier: BSD-3-Clause
 * The interface.
 */
#include "iface.h"
#include "abi/failover.h"
#include "abi/setting.h"
#include "base/wire.h"
#include "copy/drain.h"
#include "copy/flush.h"
#include "copy/post.h"
#include "copy/progress.h"
#include "cuda/ctx_list.h"
#include "cuda/device.h"
#include "cuda/nvlink.h"
#include "ep.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/math.h>

#include <stdlib.h>

static cis_iface_t *iface_of(uct_iface_h tl_iface)
{
    return ucs_derived_of(tl_iface, cis_iface_t);
}

static ucs_status_t iface_query(uct_iface_h tl_iface, uct_iface_attr_t *attr)
{
    cis_iface_t *iface               = iface_of(tl_iface);
    const cis_iface_traits_t *traits = &iface->traits;

    uct_base_iface_query(&iface->super, attr);
    cis_abi_series->fill_iface_attr(attr);
    attr->device_addr_len = sizeof(cis_device_address_t);
    attr->iface_addr_len  = sizeof(cis_iface_address_t);

    /* UCP drops the stream without a word in peer error mode, or with wakeup,
     * if a flag is missing. It needs GET_ZCOPY even when get is turned off. */
    attr->cap.flags =
        UCT_IFACE_FLAG_CONNECT_TO_IFACE | UCT_IFACE_FLAG_PENDING |
        UCT_IFACE_FLAG_PUT_ZCOPY | UCT_IFACE_FLAG_GET_ZCOPY |
        UCT_IFACE_FLAG_ERRHANDLE_PEER_FAILURE |
        iface->stock_pair.roles.our_flags |
        ((iface->fabric != 0) ? CIS_ABI_IFACE_FLAG_INTER_NODE : 0);
    attr->cap.event_flags = UCT_IFACE_FLAG_EVENT_SEND_COMP |
                            UCT_IFACE_FLAG_EVENT_RECV | UCT_IFACE_FLAG_EVENT_FD;

    attr->cap.put.max_zcopy       = SIZE_MAX;
    attr->cap.put.max_iov         = CIS_MAX_IOV;
    attr->cap.put.opt_zcopy_align = 1;
    attr->cap.put.align_mtu       = 1;

    attr->cap.get.max_zcopy =
        (traits->enable_get == UCS_CONFIG_OFF) ? 0 : SIZE_MAX;
    attr->cap.get.max_iov         = CIS_MAX_IOV;
    attr->cap.get.opt_zcopy_align = 1;
    attr->cap.get.align_mtu       = 1;

    attr->latency          = ucs_linear_func_make(traits->latency, 0);
    attr->overhead         = traits->overhead;
    attr->bandwidth.shared = traits->bandwidth;
    attr->priority         = 1; /* Wins a tie with stock cuda_ipc. */
    return UCS_OK;
}

/* Reads over PCIe are slow when many run at once, so stock offers no get there.
 * NIXL needs one. A lower estimate keeps it, and has large messages go by put.
 */
void cis_iface_estimate_perf(uct_iface_h tl_iface, bool is_get,
                             cis_abi_perf_t *perf)
{
    const cis_iface_t *iface         = iface_of(tl_iface);
    const cis_iface_traits_t *traits = &iface->traits;
    double share                     = (is_get && iface->prefers_put) ? 0.5 : 1;

    *perf =
        (cis_abi_perf_t){.send_pre_overhead = traits->overhead,
                         .bandwidth.shared  = traits->bandwidth * share,
                         .latency = ucs_linear_func_make(traits->latency, 0)};
}

static ucs_status_t get_device_address(uct_iface_h tl_iface,
                                       uct_device_addr_t *packed)
{
    cis_device_address_t address = {.version = CIS_WIRE_VERSION,
                                    .node    = cis_process.node,
                                    .fabric  = iface_of(tl_iface)->fabric};

    memcpy(packed, &address, sizeof(address));
    return UCS_OK;
}

static ucs_status_t get_address(uct_iface_h tl_iface, uct_iface_addr_t *packed)
{
    cis_iface_address_t address = {.version = CIS_WIRE_VERSION,
                                   .process = cis_process.id};

    memcpy(packed, &address, sizeof(address));
    return UCS_OK;
}

const char *cis_iface_why_unreachable(uct_iface_h tl_iface,
                                      const cis_abi_address_t *address)
{
    uint64_t fabric = iface_of(tl_iface)->fabric;
    cis_device_address_t device;
    cis_id_t process;

    if (!cis_device_address_parse(address->device, address->device_length,
                                  &device) ||
        !cis_iface_address_parse(address->iface, address->iface_length,
                                 &process)) {
        cis_stock_note_other_release();
        return "another address format";
    }

    /* UCP would otherwise use us for local copies, with no key at all. */
    if (cis_id_equal(&process, &cis_process.id)) {
        return "same process";
    }

    if (device.node == cis_process.node) {
        return NULL;
    }

    if (address->same_device_only) {
        return "another node";
    }

    return ((fabric != 0) && (fabric == device.fabric))
               ? NULL
               : "another node, not in the same NVLink fabric";
}

static unsigned progress(uct_iface_h tl_iface)
{
    cis_iface_queue_t *queue = &iface_of(tl_iface)->queue;
    bool failures            = false;
    unsigned count           = cis_iface_queue_progress(queue, &failures);
    cis_ep_queue_t *failed;
    cis_op_t repeated;

    /* The handler may destroy the endpoint. */
    while (ucs_unlikely(failures) &&
           ((failed = cis_iface_queue_next_failed(queue, &repeated)) != NULL)) {
        if (repeated.comp != NULL) {
            cis_abi_fail_ucp_ep(repeated.comp, repeated.local, repeated.status);
        } else {
            uct_iface_handle_ep_err(
                tl_iface, &ucs_container_of(failed, cis_ep_t, queue)->super,
                failed->failure);
        }

        ++count;
    }

    return count;
}

/* UCP disables progress when the last endpoint closes, even with operations
 * outstanding. An idle call costs next to nothing, so stay in until close. */
static void keep_progressing(uct_iface_h tl_iface, unsigned flags)
{
}

static ucs_status_t flush(uct_iface_h tl_iface, unsigned flags,
                          uct_completion_t *comp)
{
    return cis_iface_queue_flush(&iface_of(tl_iface)->queue, comp);
}

static ucs_status_t fence(uct_iface_h tl_iface, unsigned flags)
{
    return cis_iface_queue_fence(&iface_of(tl_iface)->queue, NULL);
}

static ucs_status_t event_fd_get(uct_iface_h tl_iface, int *fd_p)
{
    return cis_iface_queue_event_fd(&iface_of(tl_iface)->queue, fd_p);
}

/* Whatever the events: a receive also waits for the completion of a get. */
static ucs_status_t event_arm(uct_iface_h tl_iface, unsigned events)
{
    return cis_iface_queue_arm(&iface_of(tl_iface)->queue);
}

static ucs_status_t ep_create(const uct_ep_params_t *params, uct_ep_h *ep_p)
{
    return cis_ep_create(params, &iface_of(params->iface)->queue, ep_p);
}

static void iface_close(uct_iface_h tl_iface)
{
    cis_iface_t *iface = iface_of(tl_iface);
    unsigned endpoints = 0, operations;
    cis_ep_t *ep, *next;

    uct_base_iface_progress_disable(tl_iface,
                                    UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
    if (cis_is_forked()) {
        cis_abi_iface_cleanup(&iface->super);
        return;
    }

    cis_stock_pair_end(&iface->stock_pair);
    cis_md_leave(&iface->md_user);
    ucs_list_for_each_safe (ep, next, &iface->queue.eps, queue.link) {
        cis_ep_destroy(&ep->super);
        ++endpoints;
    }

    operations = cis_iface_queue_cleanup(&iface->queue);
    cis_abi_iface_cleanup(&iface->super);
    free(iface);

    if ((endpoints > 0) || (operations > 0)) {
        ucs_warn("cuda_safe: the interface was closed with %u endpoint(s) and "
                 "%u operation(s) left behind; it has waited for the copies, "
                 "but called no completion",
                 endpoints, operations);
    }
}

static const uct_iface_ops_t ops = {
    .ep_put_zcopy             = cis_ep_put_zcopy,
    .ep_get_zcopy             = cis_ep_get_zcopy,
    .ep_pending_add           = cis_ep_pending_add,
    .ep_pending_purge         = cis_ep_pending_purge,
    .ep_flush                 = cis_ep_flush,
    .ep_fence                 = cis_ep_fence,
    .ep_check                 = cis_ep_check,
    .ep_create                = ep_create,
    .ep_destroy               = cis_ep_destroy,
    .iface_flush              = flush,
    .iface_fence              = fence,
    .iface_progress_enable    = uct_base_iface_progress_enable,
    .iface_progress_disable   = keep_progressing,
    .iface_progress           = progress,
    .iface_event_fd_get       = event_fd_get,
    .iface_event_arm          = event_arm,
    .iface_close              = iface_close,
    .iface_query              = iface_query,
    .iface_get_device_address = get_device_address,
    .iface_get_address        = get_address};

static bool names_our_device(const uct_iface_params_t *params)
{
    if (!(params->field_mask & UCT_IFACE_PARAM_FIELD_DEVICE) ||
        (strcmp(params->mode.device.dev_name, CIS_DEVICE_NAME) != 0)) {
        ucs_error("cuda_safe: the only device is '" CIS_DEVICE_NAME "'");
        return false;
    }

    return true;
}

/* They go by no estimate, and use get for nothing but messages. */
static bool uses_older_protocols(void)
{
    char *value = cis_setting_read("PROTO_ENABLE");
    int is_on   = 1;

    if (value != NULL) {
        ucs_config_sscanf_bool(value, &is_on, NULL);
    }

    free(value);
    return !is_on;
}

ucs_status_t cis_iface_open(uct_md_h tl_md, uct_worker_h worker,
                            const uct_iface_params_t *params,
                            const uct_iface_config_t *tl_config,
                            uct_iface_h *iface_p)
{
    const cis_iface_config_t *config = (const cis_iface_config_t *)tl_config;
    cis_md_t *md                     = ucs_derived_of(tl_md, cis_md_t);
    ucs_status_t status;
    cis_iface_t *iface;

    if (!names_our_device(params) || cis_is_forked()) {
        return UCS_ERR_NO_DEVICE;
    }

    if (!cis_iface_config_check(config)) {
        return UCS_ERR_INVALID_PARAM;
    }

    iface = calloc(1, sizeof(*iface));
    if (iface == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    status = cis_abi_iface_init(&iface->super, &ops, tl_md, worker, params,
                                tl_config);
    if (status != UCS_OK) {
        free(iface);
        return status;
    }

    cis_iface_queue_init(&iface->queue, &config->copy);
    iface->queue.never_refuses_get = CIS_ABI_REFUSED_GET_ABORTS;
    cis_ctx_note_current();
    iface->fabric = md->fabric;
    iface->traits = config->traits;
    iface->prefers_put =
        !cis_nvlink_is_present() && (iface->traits.enable_get != UCS_CONFIG_ON);
    if (iface->prefers_put && uses_older_protocols()) {
        iface->traits.enable_get = UCS_CONFIG_OFF;
    }

    if (UCS_CONFIG_DBL_IS_AUTO(iface->traits.bandwidth)) {
        iface->traits.bandwidth = cis_device_bandwidth();
    }

    /* UCP's choice of protocol crashes on estimates that are far from reality.
     */
    iface->traits.bandwidth = ucs_max(iface->traits.bandwidth, 1e6);
    iface->traits.bandwidth = ucs_min(iface->traits.bandwidth, 1e15);
    iface->traits.latency   = ucs_min(iface->traits.latency, 1);
    iface->traits.overhead  = ucs_min(iface->traits.overhead, 1);

    iface->md_user.queue = &iface->queue;
    cis_lock();
    ucs_list_add_tail(&md->ifaces, &iface->md_user.link);
    cis_unlock();

    cis_stock_pair_begin(&iface->stock_pair, worker,
                         (cis_reach_t){.version = CIS_WIRE_VERSION,
                                       .process = cis_process.id.word[0],
                                       .fabric  = iface->fabric});
    *iface_p = (uct_iface_h)iface;
    return UCS_OK;
}
