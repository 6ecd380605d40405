/* SPDX-License-Identifier: BSD-3-Clause
 * Static, so that a key may be released at any time after the last close.
 */
#include "state.h"

#define CIS_EMPTY(list)                                                        \
    .list = UCS_LIST_INITIALIZER(&cis_importer.list, &cis_importer.list)

cis_importer_t cis_importer = {CIS_EMPTY(peers),
                               CIS_EMPTY(idle),
                               CIS_EMPTY(to_close[CIS_BY_CALLER]),
                               CIS_EMPTY(to_close[CIS_BY_PROGRESS]),
                               CIS_EMPTY(to_close[CIS_BY_REAPER]),
                               CIS_EMPTY(to_close[CIS_BY_WORKER]),
                               CIS_EMPTY(to_close[CIS_BY_NOBODY])};
