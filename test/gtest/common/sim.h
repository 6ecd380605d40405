/* SPDX-License-Identifier: BSD-3-Clause
 * The simulated driver's controls, which test/sim/cudasim.h describes.
 *
 * Ranks start with CALLER naming the transport under test, so calls(), fail()
 * and block() see only its calls, not the test's or cuda_copy's. To see all of
 * them: sim().set("CALLER", ""). */

#ifndef CIS_TEST_SIM_H
#define CIS_TEST_SIM_H

#include "base.h"

#include <cudasim.h>

namespace cis_test
{

/* Any process may ask. */
bool on_sim();

/* For a rank's body. On a real driver this throws Skip. */
const cudasim_t &sim();

/* Every call except those that ask whether work has finished. */
constexpr const char *NOT_POLLING = "*,-cuEventQuery,-cuStreamQuery";

/* Keeps this process's asynchronous copies pending. Declare it after the
 * objects whose destructors would wait for those copies. */
class Hold
{
public:
    explicit Hold(cudasim_hold_t what = CUDASIM_HOLD_IMPORTED);
    ~Hold();
    Hold(const Hold &)            = delete;
    Hold &operator=(const Hold &) = delete;

    void release();

private:
    const cudasim_t *m_sim;
};

} // namespace cis_test

#endif
