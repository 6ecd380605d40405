/* SPDX-License-Identifier: BSD-3-Clause
 * The copy kernel. contrib/make-ptx turns it into ptx.inc, with no CUDA header.
 */
#include "pieces.h"

extern "C" __attribute__((global)) void cis_copy(const cis_launch_t launch)
{
    cis_copy_as_thread(&launch, __nvvm_read_ptx_sreg_nctaid_x(),
                       __nvvm_read_ptx_sreg_ctaid_x(),
                       __nvvm_read_ptx_sreg_tid_x());
}
