/* SPDX-License-Identifier: BSD-3-Clause
 * UCP transfers between ranks 0 and 1, with every byte and the route checked.
 */

#ifndef CIS_TEST_TRAFFIC_H
#define CIS_TEST_TRAFFIC_H

#include "ucp.h"

namespace cis_test
{

enum class Api {
    TAG,
    AM,
    PUT,
    GET
};

constexpr Api ALL_APIS[] = {Api::TAG, Api::AM, Api::PUT, Api::GET};

std::ostream &operator<<(std::ostream &os, Api api);

enum class Path {
    DIRECT,   /* all bytes through the transport, and no staging */
    INDIRECT, /* none */
    ANY
};

/* Both ranks make one, and then make the same calls. */
class Traffic
{
public:
    /* All of the buffer but its margins, across every boundary of chunks. */
    static constexpr size_t MOST = SIZE_MAX;

    struct Setup {
        Memory kind                  = Memory::PLAIN;
        size_t units                 = 2; /* in VMM, each is a chunk */
        uint64_t features            = DEFAULT_FEATURES;
        ucp_err_handling_mode_t mode = UCP_ERR_HANDLING_MODE_NONE;
    };

    Traffic(Rank &rank, const Setup &setup);

    /* Moves new bytes from the source rank's buffer to the other's, between odd
     * offsets, and checks them and their margins. */
    void transfer(Api api, size_t length, Path path = Path::DIRECT,
                  int source = 0);

    /* A message, a put and a get, in which only rank 1 needs a key. */
    void all(Path path = Path::DIRECT);

    Rank &rank;
    Buffer buffer;
    Ucp ucp;
    UcpEp ep;

private:
    void exchange(Api api, size_t length, bool sending);
    void access(Api api, size_t length, bool sending);

    uint64_t m_seed  = 0;
    bool m_took_unit = false;
};

} // namespace cis_test

#endif
