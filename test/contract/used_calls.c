/* SPDX-License-Identifier: BSD-3-Clause
 * In C, because the module's headers are. */

#include "used_calls.h"

#include "cuda/driver.h"
#include "tools/measure/gpu.h"

/* Only the header of CUDA 13 renames it to the version that we ask for. */
#undef cuDeviceGetUuid
#define cuDeviceGetUuid cuDeviceGetUuid_v2

#define QUOTE(symbol)        #symbol
#define EXPAND(symbol)       QUOTE(symbol)
#define ENTRY(name, version) {"cu" #name, version, EXPAND(cu##name)},

const used_call_t module_calls[] = {
    CIS_DRIVER_FUNCTIONS(ENTRY) /* and the one that it can do without: */
    {"cuMemcpyBatchAsync", 12080, "cuMemcpyBatchAsync"},
    {0}};

const used_call_t probe_calls[] = {CIS_GPU_FUNCTIONS(ENTRY){0}};
