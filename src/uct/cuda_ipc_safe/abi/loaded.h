/* SPDX-License-Identifier: BSD-3-Clause
 * Finds UCX among the libraries of the process, whatever their names and scope.
 *
 * It needs only libc, since the preload library uses it too. Any thread may
 * call it, but with no lock that a constructor could want.
 */
#ifndef CIS_ABI_LOADED_H
#define CIS_ABI_LOADED_H

#include <stdbool.h>

/* A function that every libucs has, and that nobody replaces. Its address tells
 * two copies of UCX apart. */
#define CIS_LIBUCS_MARK "ucs_status_string"

/* The symbol in the library that holds the address, or in one that it needs. */
void *cis_loaded_symbol(const void *address, const char *name);

/* Calls `visit` with an address in each loaded library, until it says true. */
bool cis_loaded_each(bool (*visit)(const void *address, void *arg), void *arg);

/* The symbol in a library that depends on the one that holds the address.
 * `mark` is any symbol of the latter. */
void *cis_loaded_above(const void *address, const char *mark, const char *name);

/* ucp_get_version of the UCX whose libucs holds the address. If the program has
 * no use for libucp, this loads the one beside libuct, for good. */
void *cis_loaded_ucp(const void *in_libucs);

#endif
