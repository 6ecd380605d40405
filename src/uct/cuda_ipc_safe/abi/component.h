/* SPDX-License-Identifier: BSD-3-Clause
 * The transport's entry in UCX's list of components. */
#ifndef CIS_ABI_COMPONENT_H
#define CIS_ABI_COMPONENT_H

#include <stdbool.h>

/* Call it once, when the module is bound. False if it changed nothing: another
 * copy of the module came first, or it has said why. */
bool cis_abi_add_component(void);

#endif
