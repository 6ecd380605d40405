/* SPDX-License-Identifier: BSD-3-Clause
 * The part of ucx-cuda-safe that uses UCX and the driver, as any application
 * would. protocol.h says how it is called. One thread, apart from logging. */
#ifndef CIS_PROBE_H
#define CIS_PROBE_H

#include "../protocol.h"
#include "../util.h"

enum {
    CIS_PROBE_TEXT_MAX = 512
};

/* Answers with one row. */
CIS_PRINTF(4, 5)
void cis_probe_row(const char *check, const char *status, const char *fix,
                   const char *detail, ...);

void cis_probe_watch_log(void);

/* Copies out the first of the most telling messages that UCX logged since the
 * last call, or "". */
void cis_probe_take_message(char text[CIS_PROBE_TEXT_MAX]);

/* The value of UCX_<name> in the environment or a ucx.conf, or "". The caller
 * frees it. */
char *cis_probe_setting(const char *name);

#endif
