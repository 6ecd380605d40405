/* SPDX-License-Identifier: BSD-3-Clause
 * Keeps the transport's copies pending, on the simulated driver or on a GPU. */

#ifndef CIS_TEST_HOLD_H
#define CIS_TEST_HOLD_H

#include <atomic>
#include <cstdint>
#include <thread>

namespace cis_test
{

/* One at a time. Declare it after the objects whose destructors would wait for
 * the copies. A GPU also makes a free, or the end of a context, wait. */
class Hold
{
public:
    enum Outcome {
        RUN,
        FAULT /* of the GPU, in place of the first copy; fatal to CUDA */
    };

    explicit Hold(Outcome outcome = RUN);
    ~Hold();
    Hold(const Hold &)            = delete;
    Hold &operator=(const Hold &) = delete;

    void release();

    /* From another thread, a moment from now: long enough for a close that does
     * not wait to return with the copies still pending. */
    void release_soon(double seconds = 0.01);

private:
    std::atomic<bool> m_holding = true;
    std::thread m_releaser;
};

/* Whether any copy that was posted under a hold has yet to run. */
bool copies_pending();

/* The fixture calls this once the module has found the driver. */
void watch_module_streams();

} // namespace cis_test

#endif
