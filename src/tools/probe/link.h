/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef CIS_PROBE_LINK_H
#define CIS_PROBE_LINK_H

#include "../measure/lane.h"

/* Answers "link A B" of protocol.h, given "A B". Returns an exit status. */
int cis_probe_link(const char *request);

/* Both ranks, each with a buffer: rank 0 puts to the other's and gets from it,
 * with its own or with pageable host memory. Each gets the two CIS_LINK
 * letters.
 */
void cis_probe_put_and_get(const cis_lane_t *lane, const cis_buffer_t *buffer,
                           bool from_host, char verdicts[2]);

#endif
