/* SPDX-License-Identifier: BSD-3-Clause
 * The kinds of memory that can be shared, for tests that ask about each. */

#ifndef CONTRACT_KINDS_H
#define CONTRACT_KINDS_H

#include "gpu.h"

namespace contract
{

/* A way to share LARGE bytes that start with seed 1. */
struct Kind {
    const char *name;
    CUdeviceptr (*share)(const Peer &peer);
    CUdeviceptr (*import)(const Peer &peer);
    CUresult (*release)(CUdeviceptr address); /* In the exporter */
    CUresult (*close)(CUdeviceptr address);   /* In the importer */

    /* Runs `body` in a process that has imported such memory. */
    void as_importer(const std::function<void(CUdeviceptr)> &body) const;
};

extern const Kind PLAIN, VMM, POOL;

void PrintTo(const Kind &kind, std::ostream *out);

} // namespace contract

#endif
