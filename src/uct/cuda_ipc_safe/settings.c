/* SPDX-License-Identifier: BSD-3-Clause
 * The UCX_CUDA_IPC_SAFE_* settings.
 */
#include "settings.h"

#include <ucs/debug/log_def.h>
#include <ucs/sys/preprocessor.h>
#include <ucs/sys/string.h>

#define MD(member)    offsetof(cis_md_config_t, member)
#define IFACE(member) offsetof(cis_iface_config_t, member)

static const char *close_modes[] = {[CIS_CLOSE_BACKGROUND] = "background",
                                    [CIS_CLOSE_PROGRESS]   = "progress",
                                    [CIS_CLOSE_LAZY]       = "lazy",
                                    NULL};

static const char *kernel_modes[] = {[CIS_KERNEL_OFF]    = "n",
                                     [CIS_KERNEL_ON]     = "y",
                                     [CIS_KERNEL_FORCED] = "force",
                                     NULL};

ucs_config_field_t cis_md_config_table[] = {
    {"CACHE", "y",
     "Keep a peer's memory mapped after its last key is released.",
     MD(shared.cache), UCS_CONFIG_TYPE_BOOL},

    {"CACHE_MAX_REGIONS", "inf",
     "Most mappings in the process. Beyond it, the least recently used one\n"
     "that no key holds is closed.",
     MD(shared.cache_max_regions), UCS_CONFIG_TYPE_ULUNITS},

    {"CACHE_MAX_SIZE", "inf", "The same limit, in mapped bytes.",
     MD(shared.cache_max_size), UCS_CONFIG_TYPE_MEMUNITS},

    {"CACHE_IDLE_TIME", "2s",
     "How long an unused mapping stays when there is no channel on which its\n"
     "owner could revoke it.",
     MD(shared.cache_idle_time), UCS_CONFIG_TYPE_TIME},

    {"CHANNEL", "y",
     "Talk to peers on this node over a Unix socket. Without it, a peer's\n"
     "freed memory comes back only at the next check, a free does not wait\n"
     "for that, and memory cannot be shared by file descriptor.",
     MD(shared.channel), UCS_CONFIG_TYPE_BOOL},

    {"CHANNEL_DIR", "",
     "A directory for the channel's sockets, for containers that share neither "
     "a\n"
     "network nor process ids. Other users must not be able to change it.",
     MD(shared.channel_dir), UCS_CONFIG_TYPE_STRING},

    {"CLOSE", "background",
     "Who closes a mapping whose owner has freed it. A close can wait for\n"
     "kernels.\n"
     " background - our thread, in any context, as long as the hooks are set.\n"
     " progress   - the application's progress, unpack and release calls.\n"
     " lazy       - nobody, until its place is needed.",
     MD(shared.close), UCS_CONFIG_TYPE_ENUM(close_modes)},

    {"SHORT_TIMEOUT", "25ms",
     "Longest time that a call blocks on a peer. After it, a put or a get\n"
     "stays pending, and a free or an invalidation goes on. REVOKE_TIMEOUT\n"
     "and PEER_TIMEOUT name the exceptions.",
     MD(shared.short_timeout), UCS_CONFIG_TYPE_TIME},

    {"REVOKE_TIMEOUT", "1s",
     "Longest time that a free waits for peers to close their mappings. It\n"
     "waits so long only if the device is full, or if they keep answering.",
     MD(shared.revoke_timeout), UCS_CONFIG_TYPE_TIME},

    {"PEER_TIMEOUT", "2s",
     "Longest time that rkey_ptr waits for a buffer's owner, that mapping a\n"
     "VMM chunk waits for kernels, and that a new client of the channel has\n"
     "to prove itself.",
     MD(shared.peer_timeout), UCS_CONFIG_TYPE_TIME},

    {"CHECK_INTERVAL", "500ms",
     "How often an owner whose hooks can miss a free looks for one, and a\n"
     "reader with no channel for mappings that have expired.",
     MD(shared.check_interval), UCS_CONFIG_TYPE_TIME},

    {"ENABLE_MNNVL", "try", "Reach peers on other nodes of an NVLink fabric.",
     MD(enable_mnnvl), UCS_CONFIG_TYPE_TERNARY},

    {"REPORT", "n", "Print the process's counters on stderr when it exits.",
     MD(report), UCS_CONFIG_TYPE_BOOL},

    {.name = NULL}};

ucs_config_field_t cis_iface_config_table[] = {
    CIS_ABI_IFACE_CONFIG_BASE,

    {"ENABLE_GET_ZCOPY", "auto",
     "Offer get operations. auto offers them too, but without NVLink it\n"
     "reports half the bandwidth for them, so that large messages go by put.",
     IFACE(traits.enable_get), UCS_CONFIG_TYPE_ON_OFF_AUTO},

    {"BW", "auto",
     "Bandwidth between two GPUs, for UCP's choice of protocol. auto goes by\n"
     "the GPU's generation.",
     IFACE(traits.bandwidth), UCS_CONFIG_TYPE_BW},

    {"LATENCY", "1.8us", "Latency of a copy, for UCP's choice of protocol.",
     IFACE(traits.latency), UCS_CONFIG_TYPE_TIME},

    {"OVERHEAD", "4us",
     "CPU time to post a lone copy, for UCP's choice of protocol.",
     IFACE(traits.overhead), UCS_CONFIG_TYPE_TIME},

    {"MAX_POLL", "16", "Most completion events taken in one progress call.",
     IFACE(copy.max_poll), UCS_CONFIG_TYPE_UINT},

    {"GATHER", "y",
     "Gather small operations behind a running one into a batch with one\n"
     "completion event. Progress, a flush or an arm starts it, and so does\n"
     "our timer, within a millisecond. It needs the hooks.",
     IFACE(copy.gather), UCS_CONFIG_TYPE_BOOL},

    {"GATHER_MAX_SIZE", "auto",
     "A larger operation always starts at once. auto is 64k; over NVLink it\n"
     "is 1m behind 8 others on the same endpoint.",
     IFACE(copy.gather_max_size), UCS_CONFIG_TYPE_MEMUNITS},

    {"GATHER_TIME", "400us",
     "The age at which a batch starts, even if it keeps growing behind a\n"
     "running one. With 0, each progress call starts all that has gathered.\n"
     "Without such a call, a timer starts it, but not before 400us.",
     IFACE(copy.gather_time), UCS_CONFIG_TYPE_TIME},

    {"BATCH_MAX", "auto",
     "Most operations in a batch, from 1 to " UCS_PP_MAKE_STRING(
         CIS_GATHER_CAPACITY) ".\n"
                              "auto is 64, and with the copy kernel as many as "
                              "one launch takes.",
     IFACE(copy.batch_max), UCS_CONFIG_TYPE_ULUNITS},

    {"MERGE", "y", "Join gathered copies that are adjacent at both ends.",
     IFACE(copy.merge), UCS_CONFIG_TYPE_BOOL},

    {"BATCH_COPY", "y",
     "Start gathered copies with one cuMemcpyBatchAsync, if the driver has it.",
     IFACE(copy.batch_copy), UCS_CONFIG_TYPE_BOOL},

    {"PREFER_COPY_ENGINE", "auto",
     "Ask cuMemcpyBatchAsync to leave the SMs to the application. auto asks\n"
     "when the peer's memory is on another GPU.",
     IFACE(copy.prefer_copy_engine), UCS_CONFIG_TYPE_ON_OFF_AUTO},

    {"KERNEL", "n",
     "Move gathered copies with a kernel. It needs a free SM, so it deadlocks\n"
     "with a kernel that fills the GPU and waits for a transfer. force uses "
     "it\n"
     "under MPS and outside the primary context too.",
     IFACE(copy.kernel.mode), UCS_CONFIG_TYPE_ENUM(kernel_modes)},

    {"KERNEL_MIN_PIECES", "4", "Fewest copies that are worth a launch.",
     IFACE(copy.kernel.min_pieces), UCS_CONFIG_TYPE_UINT},

    {"KERNEL_MAX_SIZE", "1m", "Largest copy for the kernel, up to 1g.",
     IFACE(copy.kernel.max_size), UCS_CONFIG_TYPE_MEMUNITS},

    {"KERNEL_BLOCKS", "32", "Most blocks in a launch, from 1 to 65535.",
     IFACE(copy.kernel.blocks), UCS_CONFIG_TYPE_UINT},

    {"KERNEL_TIMEOUT", "20ms",
     "After three launches in a row that take longer, the worker uses copies.",
     IFACE(copy.kernel.timeout), UCS_CONFIG_TYPE_TIME},

    {"DRAIN_TIMEOUT", "10s",
     "Longest time that a close waits for running copies. After it they fail,\n"
     "and their mappings stay until the process exits.",
     IFACE(copy.drain_timeout), UCS_CONFIG_TYPE_TIME},

    {.name = NULL}};

/* Conditions are written so that a NaN fails them. */
static bool require(bool holds, const char *name, const char *rule)
{
    if (!holds) {
        ucs_error("cuda_safe: UCX_" CIS_SETTINGS_PREFIX "%s must be %s", name,
                  rule);
    }

    return holds;
}

static bool not_negative(double value, const char *name)
{
    return require(value >= 0, name, "0 or more");
}

static bool positive(double value, const char *name)
{
    return require(value > 0, name, "more than 0");
}

bool cis_md_config_check(const cis_md_config_t *config)
{
    const cis_settings_t *shared = &config->shared;

    return not_negative(shared->cache_idle_time, "CACHE_IDLE_TIME") &&
           not_negative(shared->revoke_timeout, "REVOKE_TIMEOUT") &&
           not_negative(shared->short_timeout, "SHORT_TIMEOUT") &&
           positive(shared->peer_timeout, "PEER_TIMEOUT") &&
           positive(shared->check_interval, "CHECK_INTERVAL");
}

bool cis_iface_config_check(const cis_iface_config_t *config)
{
    const cis_copy_config_t *copy    = &config->copy;
    const cis_iface_traits_t *traits = &config->traits;

    return (UCS_CONFIG_DBL_IS_AUTO(traits->bandwidth) ||
            positive(traits->bandwidth, "BW")) &&
           not_negative(traits->latency, "LATENCY") &&
           not_negative(traits->overhead, "OVERHEAD") &&
           positive(copy->max_poll, "MAX_POLL") &&
           not_negative(copy->gather_time, "GATHER_TIME") &&
           require(copy->kernel.max_size <= CIS_KERNEL_SIZE_LIMIT,
                   "KERNEL_MAX_SIZE", "at most 1g") &&
           require((copy->kernel.blocks >= 1) &&
                       (copy->kernel.blocks <= UINT16_MAX),
                   "KERNEL_BLOCKS", "from 1 to 65535") &&
           positive(copy->kernel.timeout, "KERNEL_TIMEOUT") &&
           require((copy->batch_max == UCS_ULUNITS_AUTO) ||
                       ((copy->batch_max >= 1) &&
                        (copy->batch_max <= CIS_GATHER_CAPACITY)),
                   "BATCH_MAX",
                   "from 1 to " UCS_PP_MAKE_STRING(CIS_GATHER_CAPACITY)) &&
           not_negative(copy->drain_timeout, "DRAIN_TIMEOUT");
}
