/* SPDX-License-Identifier: BSD-3-Clause
 * A kernel that only takes time, as PTX for cuModuleLoadData().
 *
 * Each thread of spin(stop, nanoseconds) runs until the 32-bit word at `stop`,
 * in pinned memory, is not 0, or its time is up. */
#ifndef CIS_MEASURE_SPIN_H
#define CIS_MEASURE_SPIN_H

#define CIS_SPIN_PTX                                                           \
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
    "}\n"

#endif
