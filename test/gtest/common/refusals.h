/* SPDX-License-Identifier: BSD-3-Clause
 * Ways to make a key unusable. */

#ifndef CIS_TEST_SAFETY_REFUSALS_H
#define CIS_TEST_SAFETY_REFUSALS_H

#include "support.h"

namespace cis_test::safety
{

/* What every key starts with, in any format: a magic number, then this. */
constexpr size_t VERSION_OFFSET = 4;

constexpr const char *OPEN_CALLS =
    "cuIpcOpenMemHandle,cuMemImportFromShareableHandle,cuMemPoolImportPointer";

struct Refusal {
    CUresult error;
    const char *reason;
};

constexpr Refusal REFUSALS[] = {
    {CUDA_ERROR_OUT_OF_MEMORY, "out_of_memory"},
    {CUDA_ERROR_TOO_MANY_PEERS, "too_many_peers"},
    {CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "no_peer_access"},
    {CUDA_ERROR_INVALID_CONTEXT, "open_refused"},
    {CUDA_ERROR_INVALID_HANDLE, "open_refused"},
    {CUDA_ERROR_ALREADY_MAPPED, "open_refused"},
    {CUDA_ERROR_UNKNOWN, "open_refused"}};

} // namespace cis_test::safety

#endif
