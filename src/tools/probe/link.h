/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef CIS_PROBE_LINK_H
#define CIS_PROBE_LINK_H

/* Answers "link A B" of protocol.h, given "A B". Returns an exit status. */
int cis_probe_link(const char *request);

#endif
