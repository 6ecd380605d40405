/* SPDX-License-Identifier: BSD-3-Clause
 * What a copy holds while it uses a peer's memory.
 *
 * A pin is the binding that has the copy's first remote byte. In a segment the
 * copy may go on into further chunks, which are pinned with it, so each call
 * takes end, the address after its last remote byte. Any thread may call these,
 * without the lock.
 */
#ifndef CIS_PIN_H
#define CIS_PIN_H

#include "binding.h"
#include "peer.h"

/* The binding after this one that the same pin covers, or NULL. */
static inline cis_binding_t *cis_pin_next(const cis_binding_t *binding,
                                          uint64_t end)
{
    return (end > (binding->window.base + binding->window.size))
               ? binding->following
               : NULL;
}

unsigned cis_pin_walk_state(const cis_binding_t *pin, uint64_t end);

/* Its flags, up to date with all that the owner has stopped waiting for. */
static inline unsigned cis_pin_state(const cis_binding_t *pin, uint64_t end)
{
    return ((pin->following == NULL) && !cis_peer_has_news(pin->peer))
               ? pin->state
               : cis_pin_walk_state(pin, end);
}

/* Whether it had lost its reads when cis_importer.losses was losses. */
bool cis_pin_was_lost(const cis_binding_t *pin, uint64_t end, unsigned losses);

void cis_pin_release(cis_binding_t *pin, uint64_t end);

#endif
