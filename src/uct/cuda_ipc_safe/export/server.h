/* SPDX-License-Identifier: BSD-3-Clause
 * The exporter's end of the channel: admits importers and answers them.
 */
#ifndef CIS_SERVER_H
#define CIS_SERVER_H

#include "channel/channel.h"

/* For cis_channel_init. */
cis_conn_t *cis_server_admit(void);

#endif
