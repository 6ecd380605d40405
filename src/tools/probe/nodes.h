/* SPDX-License-Identifier: BSD-3-Clause */
#ifndef CIS_PROBE_NODES_H
#define CIS_PROBE_NODES_H

/* Answers "nodes" of protocol.h. Returns an exit status. */
int cis_probe_nodes(void);

#endif
