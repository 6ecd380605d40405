/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef CIS_PROBE_LINK_H
#define CIS_PROBE_LINK_H

#include "../measure/lane.h"

/* Answers "link A B" of protocol.h, given "A B". Returns an exit status. */
int cis_probe_link(const char *request);

/* Both ranks: rank 0 puts from, and gets into, pageable host memory. Each gets
 * the two CIS_LINK letters. */
void cis_probe_host_link(const cis_lane_t *lane, char verdicts[2]);

#endif
