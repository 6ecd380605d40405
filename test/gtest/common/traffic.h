/* SPDX-License-Identifier: BSD-3-Clause
 * UCP traffic from rank 0's memory to rank 1's, with every byte checked. */

#ifndef CIS_TEST_TRAFFIC_H
#define CIS_TEST_TRAFFIC_H

#include "common/fixture.h"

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

/* Both ranks of a pair make one, and then make the same calls. */
class UcpPair
{
public:
    struct Setup {
        size_t max_length            = 4 * MiB;
        Memory kind                  = Memory::PLAIN;
        uint64_t features            = DEFAULT_FEATURES;
        ucp_err_handling_mode_t mode = UCP_ERR_HANDLING_MODE_NONE;
    };

    UcpPair(Rank &rank, const Setup &setup);

    /* Moves new bytes between odd offsets, and checks them and their margins.
     */
    void transfer(Api api, size_t length);

    /* The same, and they must go through the transport. */
    void transfer_directly(Api api, size_t length);

    /* The same, and they must not. */
    void transfer_indirectly(Api api, size_t length);

    Rank &rank;
    Buffer buffer;
    Ucp ucp;
    UcpEp ep;

private:
    void exchange(Api api, size_t length);
    void access(Api api, size_t length);

    uint64_t m_seed = 0;
};

} // namespace cis_test

#endif
