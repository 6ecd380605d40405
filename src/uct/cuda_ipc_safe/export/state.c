/* SPDX-License-Identifier: BSD-3-Clause
 * Static, since UCM reports frees at any time.
 */
#include "state.h"

#define CIS_EMPTY(list)                                                        \
    .list = UCS_LIST_INITIALIZER(&cis_exporter.list, &cis_exporter.list)

cis_exporter_t cis_exporter = {CIS_EMPTY(domains), CIS_EMPTY(exports),
                               CIS_EMPTY(freed),   CIS_EMPTY(mapped),
                               CIS_EMPTY(clients), CIS_EMPTY(requests)};
