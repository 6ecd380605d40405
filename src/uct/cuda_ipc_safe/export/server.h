/* SPDX-License-Identifier: BSD-3-Clause
 * The owner's end of the channel: acts on importers' messages. The service
 * thread takes those that need no driver call, and the worker the questions.
 */

#ifndef CIS_SERVER_H
#define CIS_SERVER_H

#include "channel/channel.h"

/* For cis_channel_init. */
cis_conn_t *cis_server_admit(void);

/* For the worker, with the lock held: answers one question. Returns when there
 * is another to look at. */
double cis_server_work_unlocking(void);

#endif
