/* SPDX-License-Identifier: BSD-3-Clause
 * What a copy holds while it uses a peer's memory.
 */
#include "pin.h"
#include "import.h"

unsigned cis_pin_walk_state(const cis_binding_t *pin, uint64_t end)
{
    unsigned state = 0;

    for (; pin != NULL; pin = cis_pin_next(pin, end)) {
        if (cis_peer_has_news(pin->peer)) {
            cis_lock();
            cis_imports_catch_up_unlocking(pin->peer);
            cis_unlock();
        }

        state |= pin->state;
    }

    return state;
}

bool cis_pin_was_lost(const cis_binding_t *pin, uint64_t end, unsigned losses)
{
    for (; pin != NULL; pin = cis_pin_next(pin, end)) {
        if ((pin->state & CIS_BINDING_LOST_READS) &&
            ((int)(losses - pin->lost_at) >= 0)) {
            return true;
        }
    }

    return false;
}

void cis_pin_release(cis_binding_t *pin, uint64_t end)
{
    for (cis_binding_t *next; pin != NULL; pin = next) {
        next = cis_pin_next(pin, end);
        cis_binding_unpin(pin);
    }
}
