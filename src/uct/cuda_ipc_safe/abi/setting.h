/* SPDX-License-Identifier: BSD-3-Clause
 * Reads settings as UCX does: from the environment, or else from a ucx.conf.
 * It works on every series, and the probe uses it too. UCX no longer warns that
 * a variable is unused once it has been read. */
#ifndef CIS_ABI_SETTING_H
#define CIS_ABI_SETTING_H

#include <ucs/config/parser.h>

#include <stdbool.h>

/* The value of UCX_<name>, which the caller frees, or NULL if there is none. */
char *cis_setting_read(const char *name);

/* Whether a list between commas has the item, with or without the backslash
 * that keeps UCX from taking it for an alias. */
bool cis_setting_lists(const char *list, const char *item);

/* A table's values, or NULL after UCX has logged which one is wrong. */
void *cis_setting_read_all(ucs_config_global_list_entry_t *table);
void cis_setting_free_all(ucs_config_global_list_entry_t *table, void *values);

#endif
