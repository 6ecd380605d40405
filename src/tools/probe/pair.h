/* SPDX-License-Identifier: BSD-3-Clause
 * Two probe processes, joined by a socket pair and by a UCP endpoint.
 *
 * Both sides make the same calls in the same order. When a side cannot go on
 * it says why on stderr and exits, and the other follows.
 */
#ifndef CIS_PROBE_PAIR_H
#define CIS_PROBE_PAIR_H

#include <ucp/api/ucp.h>

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    pid_t peer; /* 0 in the process that was started by the other */
    int socket;
    ucp_context_h context;
    ucp_worker_h worker;
    ucp_ep_h ep;
} cis_pair_t;

/* The first side starts the second, which joins. Neither touches the driver. */
void cis_pair_start(cis_pair_t *pair);
void cis_pair_join(cis_pair_t *pair);

/* On failure the pair is good only for cis_pair_swap(). */
ucs_status_t cis_pair_connect(cis_pair_t *pair);

/* Exchanges one small message of the same size each way, over the socket. It
 * keeps UCP going meanwhile, and so is also a barrier. */
void cis_pair_swap(cis_pair_t *pair, const void *mine, void *theirs,
                   size_t size);

/* What UCP takes the memory for, or UCS_MEMORY_TYPE_UNKNOWN. */
ucs_memory_type_t cis_pair_memory_type(cis_pair_t *pair, void *buffer,
                                       size_t size);

/* Sends or receives one tagged message, and waits for it. */
ucs_status_t cis_pair_move(cis_pair_t *pair, bool send, void *buffer,
                           size_t size);

/* Ends UCP. The first side also waits for the second, and shares its fate. */
void cis_pair_close(cis_pair_t *pair);

#endif
