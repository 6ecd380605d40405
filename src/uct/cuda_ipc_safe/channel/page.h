/* SPDX-License-Identifier: BSD-3-Clause
 * The page that an exporter shares with one importer; base/wire.h says what is
 * in it. The functions keep no state, and return NULL on failure.
 */
#ifndef CIS_PAGE_H
#define CIS_PAGE_H

#include "base/wire.h"

/* The caller owns *fd. */
cis_page_t *cis_page_create(int *fd);

const cis_page_t *cis_page_map(int fd);

/* page may be NULL. */
void cis_page_unmap(const cis_page_t *page);

#endif
