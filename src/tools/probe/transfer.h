/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef CIS_PROBE_TRANSFER_H
#define CIS_PROBE_TRANSFER_H

/* Answers with the rows for CIS_TRANSFER_CHECKS. Returns an exit status. */
int cis_probe_transfer(void);

#endif
