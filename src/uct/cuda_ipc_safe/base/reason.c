/* SPDX-License-Identifier: BSD-3-Clause
 * Why a key cannot be used, and what the user can do about it.
 */
#include "reason.h"

#include <ucs/debug/log_def.h>

/* A warning shows by default, so it is kept for causes in the set-up that have
 * a known fix. Memory that no IPC transport could share is not among them. */
static const struct {
    const char *name;
    ucs_log_level_t level;
    const char *text;
} reasons[CIS_REASON_LAST] = {
    [CIS_USABLE]            = {"none", UCS_LOG_LEVEL_DEBUG, ""},
    [CIS_REASON_NO_CONTEXT] = {"no_context", UCS_LOG_LEVEL_DEBUG,
                               "this process has no CUDA context"},
    [CIS_REASON_NO_PEER_ACCESS] =
        {"no_peer_access", UCS_LOG_LEVEL_WARN,
         "this GPU has no peer access to the peer's; place the processes on "
         "GPUs that `nvidia-smi topo -p2p r` lists as OK"},
    [CIS_REASON_TOO_MANY_PEERS] =
        {"too_many_peers", UCS_LOG_LEVEL_WARN,
         "this GPU already has as many peer GPUs as the hardware allows; let "
         "each process talk to fewer GPUs"},
    [CIS_REASON_OUT_OF_MEMORY] =
        {"out_of_memory", UCS_LOG_LEVEL_WARN,
         "memory or file descriptors ran out, here or at the peer; check "
         "`ulimit -n`, and on a full GPU set "
         "UCX_RNDV_FRAG_MEM_TYPES=host, or "
         "the other route may fail too"},
    [CIS_REASON_OPEN_REFUSED] =
        {"open_refused", UCS_LOG_LEVEL_WARN,
         "the driver refused the peer's handle; both processes need access to "
         "both GPUs, no pointer from rkey_ptr may still map a freed buffer at "
         "that address, and an old driver may need one PID namespace"},
    [CIS_REASON_STALE_KEY]   = {"stale_key", UCS_LOG_LEVEL_DIAG,
                                "the key's memory was freed, its registration "
                                "invalidated, or its owner is gone"},
    [CIS_REASON_DAMAGED_KEY] = {"damaged_key", UCS_LOG_LEVEL_DIAG,
                                "the key did not arrive as it was packed"},
    [CIS_REASON_NEWER_KEY] =
        {"newer_key", UCS_LOG_LEVEL_WARN,
         "the peer uses another key format; install the same release of "
         "cuda_ipc_safe on both sides"},
    [CIS_REASON_PEER_UNREACHABLE] =
        {"peer_unreachable", UCS_LOG_LEVEL_WARN,
         "this memory is shared through the channel, which does not reach its "
         "owner; run both as one user, in one network namespace or with one "
         "UCX_CUDA_IPC_SAFE_CHANNEL_DIR, and with UCX_CUDA_IPC_SAFE_CHANNEL=y"},
    [CIS_REASON_OWN_PROCESS]       = {"own_process", UCS_LOG_LEVEL_DEBUG,
                                      "the key is from this very process"},
    [CIS_REASON_NOT_DEVICE_MEMORY] = {"not_device_memory", UCS_LOG_LEVEL_DIAG,
                                      "the peer's range is not within one "
                                      "allocation of GPU memory"},
    [CIS_REASON_MANAGED_MEMORY]    = {"managed_memory", UCS_LOG_LEVEL_DIAG,
                                      "CUDA cannot share managed memory"},
    [CIS_REASON_POOL_NOT_EXPORTABLE] =
        {"pool_not_exportable", UCS_LOG_LEVEL_DIAG,
         "the peer's memory pool cannot be shared, as the default pool never "
         "can; create one with the POSIX file descriptor handle type"},
    [CIS_REASON_VMM_NOT_EXPORTABLE] =
        {"vmm_not_exportable", UCS_LOG_LEVEL_DIAG,
         "the peer's memory has no exportable handle type; request the POSIX "
         "file descriptor type in cuMemCreate"},
    [CIS_REASON_VMM_HOLE] = {"vmm_hole", UCS_LOG_LEVEL_DIAG,
                             "the peer's range is not mapped, or has a hole "
                             "and crosses reservations"},
    [CIS_REASON_EXPORT_FAILED] = {"export_failed", UCS_LOG_LEVEL_DIAG,
                                  "the peer could not export its memory"},
    [CIS_REASON_NO_FABRIC] =
        {"no_fabric", UCS_LOG_LEVEL_WARN,
         "the peer's memory needs a fabric handle here; use a pool or "
         "VMM chunks with that handle type, and an IMEX channel on both sides"},
    [CIS_REASON_GPU_BUSY] = {"gpu_busy", UCS_LOG_LEVEL_DIAG,
                             "mapping the peer's chunks waits for a kernel of "
                             "this process, which may wait for the transfer"},
    [CIS_REASON_EQUAL_PIDS] =
        {"equal_pids", UCS_LOG_LEVEL_WARN,
         "the peer has this process's PID number in another container, so the "
         "driver refuses its cudaMalloc memory; share a PID namespace (docker "
         "run --pid=host, or hostPID in a pod)"},
    [CIS_REASON_BAD_LINK] =
        {"bad_link", UCS_LOG_LEVEL_WARN,
         "the driver reports peer access between the two GPUs, but their link "
         "loses bytes; turn off the IOMMU's translation and PCIe ACS, as "
         "NVIDIA's guides for peer-to-peer describe"},
};

const char *cis_reason_name(cis_reason_t reason)
{
    return reasons[reason].name;
}

void cis_reason_explain(cis_reason_t reason)
{
    ucs_log(reasons[reason].level,
            "cuda_safe: falling back to a slower route (%s): %s",
            reasons[reason].name, reasons[reason].text);
}
