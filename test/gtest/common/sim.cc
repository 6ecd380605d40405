/* SPDX-License-Identifier: BSD-3-Clause
 * Finds the simulated driver's controls. */

#include "sim.h"

namespace cis_test
{

static const cudasim_t *controls()
{
    static const cudasim_t *const found = cudasim_find();

    return found;
}

bool on_sim()
{
    return controls() != nullptr;
}

const cudasim_t &sim()
{
    const cudasim_t *found = controls();

    if (found == nullptr) {
        throw Skip(NO_SIM);
    }

    return *found;
}

} // namespace cis_test
