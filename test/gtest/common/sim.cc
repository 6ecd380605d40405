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
        throw Skip("needs the simulated driver");
    }

    return *found;
}

Hold::Hold(cudasim_hold_t what) : m_sim(&sim())
{
    m_sim->hold(what);
}

Hold::~Hold()
{
    release();
}

void Hold::release()
{
    if (m_sim != nullptr) {
        m_sim->release();
        m_sim = nullptr;
    }
}

} // namespace cis_test
