/* SPDX-License-Identifier: BSD-3-Clause
 * Lets cuda_safe follow stock's names in UCP's list of transports.
 *
 * The list may come from the environment, a ucx.conf or the program, and UCP's
 * alias "cuda" cannot be taught about us. All three go through one parser,
 * though, so we note there where each list lies. A list is rewritten only when
 * our domain has opened, which is just before UCP looks for our name in it.
 * Any thread may call these.
 */
#ifndef CIS_ABI_TLS_H
#define CIS_ABI_TLS_H

/* Call it once. Lists that UCP has parsed by then stay as they are. */
void cis_tls_watch(void);

void cis_tls_rewrite(void);

#endif
