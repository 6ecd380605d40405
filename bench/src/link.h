/* SPDX-License-Identifier: BSD-3-Clause
 * A UCT endpoint from rank 0 to rank 1, with a key for each allocation.
 *
 * Both ranks open and close it together. It belongs to the main thread.
 */
#ifndef BENCH_LINK_H
#define BENCH_LINK_H

#include "tools/measure/area.h"

#include <uct/api/uct.h>

/* UCP's limit. */
typedef struct {
    char bytes[256];
} packed_key_t;

typedef struct {
    const cis_area_t *area;
    uct_component_h component;
    uct_md_h md;
    ucs_async_context_t *async;
    uct_worker_h worker;
    uct_iface_h iface;
    packed_key_t *packed;
    uct_ep_h ep;             /* Rank 0 */
    uct_rkey_bundle_t *keys; /* Rank 0 */
    uct_mem_h *memory;       /* Rank 1 */
} link_t;

void link_open(link_t *link, const char *transport, const cis_area_t *area);

/* Rank 0: releases its keys, leaving the transport's cache as it is. */
void link_release_keys(link_t *link);

void link_close(link_t *link);

/* Rank 1: packs the key of an allocation again. */
void link_pack(link_t *link, size_t allocation);

#endif
