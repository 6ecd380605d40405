/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef CIS_PROBE_TRANSFER_H
#define CIS_PROBE_TRANSFER_H

/* The first starts a probe with the argument "peer", which calls the second. */
void cis_probe_transfer(void);
void cis_probe_peer(void);

#endif
