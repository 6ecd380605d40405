/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef CIS_PROBE_SYSTEM_H
#define CIS_PROBE_SYSTEM_H

void cis_probe_system(void);

#endif
