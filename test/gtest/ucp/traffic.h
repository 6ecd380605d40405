/* SPDX-License-Identifier: BSD-3-Clause
 * One round of every UCP transfer between ranks 0 and 1. */

#ifndef CIS_TEST_TRAFFIC_H
#define CIS_TEST_TRAFFIC_H

#include "common/stage.h"

namespace cis_test
{

/* Both ranks make one, with the same kind of memory, and call the same methods.
 * Every transfer starts and ends inside a chunk and crosses all boundaries
 * between them. Afterwards each byte of both buffers is checked. */
class Traffic
{
public:
    enum Path {
        DIRECT, /* all bytes through the plugin, and no staging */
        ANY
    };

    Traffic(Rank &rank, Path path, Memory kind, size_t chunks = 3);
    ~Traffic();
    Traffic(const Traffic &)            = delete;
    Traffic &operator=(const Traffic &) = delete;

    void tag(int sender);

    /* Rank 1 works on rank 0's buffer. */
    void put();
    void get();

    void all();

    Buffer buffer;
    Ucp ucp;

private:
    void transfer(int source, const std::function<void()> &action);
    void rma(bool is_put);

    Rank &m_rank;
    Path m_path;
    UcpEp m_ep;
    size_t m_length;
    uint64_t m_seed = 0;
};

} // namespace cis_test

#endif
