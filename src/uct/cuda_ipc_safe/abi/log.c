/* SPDX-License-Identifier: BSD-3-Clause
 * UCX's log macros read the variable ucs_global_opts, to which the module is
 * not linked. Makefile.inc makes that name stand for what this points to. */
#include <ucs/config/global_opts.h>

/* Until a UCX is attached, and in the unit tests, nothing is logged. */
static ucs_global_opts_t silent;

/* NOLINTNEXTLINE(misc-use-internal-linkage): the header declares it. */
ucs_global_opts_t *cis_abi_global_opts = &silent;
