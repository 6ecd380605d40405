/* SPDX-License-Identifier: BSD-3-Clause
 * The kernels that tests launch, as PTX for cuModuleLoadData().
 *
 * A GPU compiles this text. The simulator knows each kernel by its name, and
 * does the same on the host (kernel.c).
 *
 *   spin(stop, nanoseconds)  see spin.h
 *   fault()                  one thread; writes to address 0
 *   copy(pieces)             block i copies pieces[i], which is three 64-bit
 *                            words in pinned memory: destination, source and
 *                            size, each a multiple of 8
 */

#ifndef CUDASIM_KERNELS_H
#define CUDASIM_KERNELS_H

#include "../../src/tools/measure/spin.h"

#define TEST_KERNELS_PTX                                                       \
    CIS_SPIN_PTX                                                               \
    ".visible .entry fault() {\n"                                              \
    "    .reg .u64 null;\n"                                                    \
    "    mov.u64 null, 0;\n"                                                   \
    "    st.global.u64 [null], null;\n"                                        \
    "    ret;\n"                                                               \
    "}\n"                                                                      \
    ".visible .entry copy(.param .u64 pieces) {\n"                             \
    "    .reg .u64 piece, dst, src, size, at, step, address, word;\n"          \
    "    .reg .u32 index;\n"                                                   \
    "    .reg .pred finished;\n"                                               \
    "    ld.param.u64 piece, [pieces];\n"                                      \
    "    mov.u32 index, %ctaid.x;\n"                                           \
    "    mad.wide.u32 piece, index, 24, piece;\n"                              \
    "    ld.u64 dst, [piece];\n"                                               \
    "    ld.u64 src, [piece+8];\n"                                             \
    "    ld.u64 size, [piece+16];\n"                                           \
    "    mov.u32 index, %tid.x;\n"                                             \
    "    mul.wide.u32 at, index, 8;\n"                                         \
    "    mov.u32 index, %ntid.x;\n"                                            \
    "    mul.wide.u32 step, index, 8;\n"                                       \
    "next:\n"                                                                  \
    "    setp.ge.u64 finished, at, size;\n"                                    \
    "    @finished ret;\n"                                                     \
    "    add.u64 address, src, at;\n"                                          \
    "    ld.global.u64 word, [address];\n"                                     \
    "    add.u64 address, dst, at;\n"                                          \
    "    st.global.u64 [address], word;\n"                                     \
    "    add.u64 at, at, step;\n"                                              \
    "    bra next;\n"                                                          \
    "}\n"

#endif
