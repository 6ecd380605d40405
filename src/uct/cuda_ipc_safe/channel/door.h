/* SPDX-License-Identifier: BSD-3-Clause
 * Reaching a process that shares our process ids, but not our network.
 *
 * An exporter holds both ends of a socket pair, its door. A caller takes a copy
 * of the outer end with pidfd_getfd, as stock takes a memory handle, and passes
 * one end of a new pair through it. That needs the right to trace the exporter.
 * The functions keep no state.
 */
#ifndef CIS_DOOR_H
#define CIS_DOOR_H

#include "socket.h"

typedef struct {
    int inner;
    int outer;
} cis_door_t;

/* Makes this process's id, which says where its door is. */
bool cis_door_make_id(cis_id_t *process);

/* The number of that process, or 0 if it is in another PID namespace. */
pid_t cis_door_pid(const cis_id_t *process);

/* Whether that process has our number, in whatever namespace. */
bool cis_door_has_our_pid(const cis_id_t *process);

/* The caller owns both ends, or gets -1 for them. */
void cis_door_open(const cis_id_t *process, cis_door_t *door);

/* As cis_socket_accept. */
int cis_door_accept(int inner);

/* outer is the number that the exporter has for that end. */
cis_connect_t cis_door_connect(const cis_id_t *process, int outer, int *fd_p);

#endif
