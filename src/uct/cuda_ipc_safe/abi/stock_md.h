/* SPDX-License-Identifier: BSD-3-Clause
 * Keeps stock's memory domain from harming the peers that cuda_safe serves. Any
 * thread may call these.
 *
 * UCP packs a key of every domain before it knows the peer. Stock fails on some
 * memory that we can share, which would fail the whole key. And from UCX 1.22
 * it keeps a descriptor of VMM memory, which would outlast that memory's free.
 */
#ifndef CIS_ABI_STOCK_MD_H
#define CIS_ABI_STOCK_MD_H

#include "layout.h"

/* For a domain that stock has just opened, and that has no registration yet. */
void cis_stock_md_guard(uct_md_h stock);

/* Ends stock's registrations that have keys only in that range. */
void cis_stock_md_before_free(uint64_t address, size_t size);

#endif
