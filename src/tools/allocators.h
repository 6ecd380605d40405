/* SPDX-License-Identifier: BSD-3-Clause
 * The doctor's row on allocators whose memory no IPC transport can share. */
#ifndef CIS_TOOLS_ALLOCATORS_H
#define CIS_TOOLS_ALLOCATORS_H

/* Judges by the environment, which is the job's once the doctor has seen it. */
void cis_allocators_examine(void);

#endif
