/* SPDX-License-Identifier: BSD-3-Clause
 * Rewrites UCX_TLS so that cuda_safe takes the place of stock cuda_ipc. */
#ifndef CIS_TOOLS_TLS_H
#define CIS_TOOLS_TLS_H

#include <stdbool.h>

/* The name by which a deny list turns off cuda_safe, or the cuda_copy that it
 * needs; else NULL. `tls` may be NULL. */
const char *cis_tls_obstacle(const char *tls);

/* Returns the new value, which the caller frees. Applying it twice changes
 * nothing more. A list with an obstacle is the user's decision, and comes back
 * as it is. `tls` may be NULL. */
char *cis_tls_rewrite(const char *tls, bool keep_stock);

#endif
