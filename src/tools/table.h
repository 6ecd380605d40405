/* SPDX-License-Identifier: BSD-3-Clause
 * The doctor's findings, and their two printed forms. One table per process. */
#ifndef CIS_TOOLS_TABLE_H
#define CIS_TOOLS_TABLE_H

#include <stdbool.h>

/* Copies its arguments. `status` is from protocol.h; `fix` may be empty. */
void cis_table_add(const char *check, const char *status, const char *detail,
                   const char *fix);

/* Gives the last row more lines of text, or more members that each end with a
 * comma. */
void cis_table_attach(void (*print_more)(bool json));

bool cis_table_has(const char *check);

/* Whether any row says that IPC would not be used. */
bool cis_table_failed(void);

void cis_table_print_text(void);
void cis_table_print_json(void);

#endif
