/* SPDX-License-Identifier: BSD-3-Clause
 * The simulated driver's controls, which test/sim/cudasim.h describes.
 *
 * Ranks start with CALLER naming the transport under test, so calls(), fail()
 * and block() see only its calls, not the test's or cuda_copy's. To see all of
 * them: sim().set("CALLER", ""). */

#ifndef CIS_TEST_SIM_H
#define CIS_TEST_SIM_H

#include "base.h"

#include <cuda.h>
#include <cudasim.h>

namespace cis_test
{

/* Any process may ask. */
bool on_sim();

/* For the top of a test that calls sim() and has no Options::sim(), so that on
 * a GPU it is skipped before it has made a context. */
#define NEEDS_SIM()                                                            \
    if (!::cis_test::on_sim())                                                 \
    GTEST_SKIP() << ::cis_test::NO_SIM

constexpr const char *NO_SIM = "needs the simulated driver";

/* For a rank's body. On a real driver this throws Skip. */
const cudasim_t &sim();

/* Every call except those that ask whether work has finished. */
constexpr const char *NOT_POLLING = "*,-cuEventQuery,-cuStreamQuery";

/* The calls that copy, that let go of a peer's memory, and that take it. */
constexpr const char *COPY_CALLS  = "cuMemcpyAsync,cuMemcpyBatchAsync";
constexpr const char *CLOSE_CALLS = "cuIpcCloseMemHandle,cuMemUnmap,cuMemFree";
constexpr const char *OPEN_CALLS =
    "cuIpcOpenMemHandle,cuMemImportFromShareableHandle,cuMemPoolImportPointer";

/* What an open may answer, and the reason that the fallback must then give. */
struct Refusal {
    CUresult error;
    const char *reason;
};

constexpr Refusal REFUSALS[] = {
    {CUDA_ERROR_OUT_OF_MEMORY, "out_of_memory"},
    {CUDA_ERROR_TOO_MANY_PEERS, "too_many_peers"},
    {CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "no_peer_access"},
    {CUDA_ERROR_INVALID_VALUE, "open_refused"},
    {CUDA_ERROR_INVALID_CONTEXT, "open_refused"},
    {CUDA_ERROR_INVALID_HANDLE, "open_refused"},
    {CUDA_ERROR_ALREADY_MAPPED, "open_refused"},
    {CUDA_ERROR_UNKNOWN, "open_refused"}};

} // namespace cis_test

#endif
