/* SPDX-License-Identifier: BSD-3-Clause
 * The kernels that tests launch, as PTX for cuModuleLoadData().
 *
 * A GPU compiles this text. The simulator knows each kernel by its name, and
 * does the same on the host (kernel.c).
 *
 *   spin(stop, nanoseconds)  one thread; runs until the 32-bit word at `stop`,
 *                            in pinned memory, is not 0, or the time is up
 *   fault()                  one thread; writes to address 0
 *   copy(pieces)             block i copies pieces[i], which is three 64-bit
 *                            words in pinned memory: destination, source and
 *                            size, each a multiple of 8
 */

#ifndef CUDASIM_KERNELS_H
#define CUDASIM_KERNELS_H

#define TEST_KERNELS_PTX                                                       \
    ".version 6.0\n"                                                           \
    ".target sm_50\n"                                                          \
    ".address_size 64\n"                                                       \
    ".visible .entry spin(.param .u64 stop, .param .u64 nanoseconds) {\n"      \
    "    .reg .u64 flag, end, now;\n"                                          \
    "    .reg .u32 word;\n"                                                    \
    "    .reg .pred going;\n"                                                  \
    "    ld.param.u64 flag, [stop];\n"                                         \
    "    ld.param.u64 end, [nanoseconds];\n"                                   \
    "    mov.u64 now, %globaltimer;\n"                                         \
    "    add.u64 end, end, now;\n"                                             \
    "again:\n"                                                                 \
    "    ld.volatile.u32 word, [flag];\n"                                      \
    "    mov.u64 now, %globaltimer;\n"                                         \
    "    setp.lt.u64 going, now, end;\n"                                       \
    "    setp.eq.and.u32 going, word, 0, going;\n"                             \
    "    @going bra again;\n"                                                  \
    "    ret;\n"                                                               \
    "}\n"                                                                      \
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
