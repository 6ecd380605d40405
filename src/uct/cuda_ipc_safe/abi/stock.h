/* SPDX-License-Identifier: BSD-3-Clause
 * Takes the place of stock cuda_ipc: its settings, and its work with each peer
 * that we can serve. Any thread may call these.
 *
 * UCP opens one domain after the other, ours before stock's, and at once closes
 * each that it has no use for. So if ours is still open when the same thread
 * opens stock's, that context has both. In every other case stock is what it
 * always was.
 */
#ifndef CIS_ABI_STOCK_H
#define CIS_ABI_STOCK_H

#include "layout.h"

/* Makes those of stock's settings that describe the site the defaults of a
 * table from convert_settings. */
void cis_stock_adopt_settings(ucs_config_field_t *table);

/* This thread has just opened the domain; NULL if it begins a new round. Under
 * `run --keep-stock` stock never steps aside. */
void cis_stock_step_aside_for(uct_md_h md);
void cis_stock_forget(uct_md_h md);

/* The transport cannot work. Says so where that is news. */
void cis_stock_carry_on(const char *why);

#endif
