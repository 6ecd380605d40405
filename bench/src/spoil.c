/* SPDX-License-Identifier: BSD-3-Clause
 * Makes each bare copy one byte short, so that a test can see the data check
 * fail. Only timed_spoiled has this file.
 */
#include <cuda.h>

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice,
                           size_t ByteCount, CUstream hStream)
{
    return cuMemcpyAsync(dstDevice, srcDevice, ByteCount - 1, hStream);
}
