/* SPDX-License-Identifier: BSD-3-Clause
 * The exporter's end of the channel: admits importers and answers them.
 */
#ifndef CIS_SERVER_H
#define CIS_SERVER_H

#include "channel/channel.h"

/* For cis_channel_init. */
cis_conn_t *cis_server_admit(void);

/* For the worker, with the lock held: answers a request that needs the driver.
 * Returns when there is another to look at. */
double cis_server_work_unlocking(void);

#endif
