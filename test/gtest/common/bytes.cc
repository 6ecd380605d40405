/* SPDX-License-Identifier: BSD-3-Clause
 * Seeded patterns, their comparison, and copies between host and device. */

#include "gpu.h"

#include <atomic>
#include <cstring>

namespace cis_test
{

static std::atomic<uint64_t> bytes_moved;

Bytes pattern(uint64_t seed, size_t length, size_t start)
{
    constexpr uint64_t golden = 0x9e3779b97f4a7c15;
    const size_t skip         = start % sizeof(uint64_t);
    const size_t count =
        (skip + length + sizeof(uint64_t) - 1) / sizeof(uint64_t);
    Bytes bytes(count * sizeof(uint64_t), '\0');
    char *next = bytes.data();

    for (uint64_t i = 0; i < count; ++i, next += sizeof(uint64_t)) {
        uint64_t word = (((seed + 1) * golden) + (start / sizeof(word)) + i);

        word = (word ^ (word >> 31)) * golden;
        word = (word ^ (word >> 29)) * golden;
        word ^= word >> 32;
        memcpy(next, &word, sizeof(word));
    }

    bytes.erase(0, skip);
    bytes.resize(length);
    return bytes;
}

testing::AssertionResult same_bytes(const Bytes &expected, const Bytes &actual)
{
    size_t wrong = 0;
    size_t first = 0;
    size_t last  = 0;

    if (expected == actual) {
        return testing::AssertionSuccess();
    }

    if (expected.size() != actual.size()) {
        return testing::AssertionFailure()
               << actual.size() << " bytes instead of " << expected.size();
    }

    /* Plain pointers, because tests are built without optimisation. */
    const char *left  = expected.data();
    const char *right = actual.data();
    for (size_t i = 0, size = actual.size(); i < size; ++i) {
        if (left[i] != right[i]) {
            first = (wrong++ == 0) ? i : first;
            last  = i;
        }
    }

    return testing::AssertionFailure()
           << wrong << " of " << actual.size() << " bytes are wrong, from "
           << first << " to " << last << "; the first is "
           << int(uint8_t(actual[first])) << ", not "
           << int(uint8_t(expected[first]));
}

Bytes read_memory(const void *address, size_t length)
{
    Bytes bytes(length, '\0');

    if (length != 0) {
        CHECK_CU(cuMemcpyDtoH(bytes.data(), CUdeviceptr(address), length));
        bytes_moved += length;
    }

    return bytes;
}

void write_memory(void *address, const Bytes &bytes)
{
    if (!bytes.empty()) {
        CHECK_CU(
            cuMemcpyHtoD(CUdeviceptr(address), bytes.data(), bytes.size()));
        /* A copy from pageable memory may return before it has arrived. */
        CHECK_CU(cuStreamSynchronize(nullptr));
        bytes_moved += bytes.size();
    }
}

uint64_t bytes_moved_by_fixture()
{
    return bytes_moved;
}

} // namespace cis_test
