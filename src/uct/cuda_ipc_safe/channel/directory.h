/* SPDX-License-Identifier: BSD-3-Clause
 * The channel's sockets in CHANNEL_DIR, for processes that share nothing else.
 * Call everything with the lock held. Without a usable directory, nothing here
 * touches a file.
 */
#ifndef CIS_DIRECTORY_H
#define CIS_DIRECTORY_H

#include "socket.h"

/* Takes a copy of the setting, or warns why it cannot be used. */
void cis_directory_use(const char *path);

/* Also removes the sockets that dead processes left. Returns -1 on failure. */
int cis_directory_listen(void);

/* Removes our own socket, as exit does. */
void cis_directory_leave(void);

/* For a key; 0 without a directory. */
uint32_t cis_directory_digest(void);

cis_connect_t cis_directory_connect(const cis_id_t *process, int *fd_p);

#endif
