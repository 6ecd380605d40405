/* SPDX-License-Identifier: BSD-3-Clause
 * Memory from cuMemAlloc, shared by IPC handle.
 */
#include "kind.h"

#include <string.h>

_Static_assert(sizeof(CUipcMemHandle) == CIS_OPAQUE_SIZE, "fits a ticket");

static cis_reason_t legacy_describe(cis_memory_t *memory, cis_ticket_t *ticket)
{
    CUipcMemHandle handle = {{0}};
    CUresult result       = CIS_CU(IpcGetMemHandle, &handle, memory->base);

    if (cis_driver_log("cuIpcGetMemHandle", result) != CUDA_SUCCESS) {
        return CIS_REASON_EXPORT_FAILED;
    }

    memcpy(ticket->handle, &handle, sizeof(handle));
    memory->handle_types = 0;
    return CIS_USABLE;
}

static CUresult legacy_open(const cis_ticket_t *ticket,
                            const cis_handle_t *unused, int device,
                            cis_local_map_t *map)
{
    CUipcMemHandle handle;

    memcpy(&handle, ticket->handle, sizeof(handle));
    return CIS_CU(IpcOpenMemHandle, &map->base, handle,
                  CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static void legacy_close(const cis_local_map_t *map, bool in_context)
{
    /* The mapping ended with its context, and its address may be another's. */
    if (in_context) {
        CIS_CU_RELEASE(IpcCloseMemHandle, map->base);
    }
}

const cis_kind_t cis_kind_legacy = {
    .describe = legacy_describe, .open = legacy_open, .close = legacy_close};
