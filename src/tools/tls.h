/* SPDX-License-Identifier: BSD-3-Clause
 * What the wrapper does about a UCX_TLS that it is given. The rest happens in
 * the module, which also sees the lists of a ucx.conf and of the program. */
#ifndef CIS_TOOLS_TLS_H
#define CIS_TOOLS_TLS_H

#include <stdbool.h>

/* The name by which a deny list turns off cuda_safe, or the cuda_copy that it
 * needs; else NULL. `tls` may be NULL. */
const char *cis_tls_obstacle(const char *tls);

/* `tls` may be NULL. */
bool cis_tls_denies_stock(const char *tls);

/* An allow list with what CUDA IPC needs, which the caller frees; NULL for any
 * other value. Applying it twice changes nothing more. `by_name` adds cuda_safe
 * itself, for a module that loads too late to do so. */
char *cis_tls_complete(const char *tls, bool by_name);

#endif
