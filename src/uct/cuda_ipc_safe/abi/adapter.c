/* SPDX-License-Identifier: BSD-3-Clause
 * What the adapters of abi/ share. */
#include "adapter.h"

#include <string.h>

const cis_abi_series_t *cis_abi_series;

uct_component_h cis_abi_find_component(const char *name)
{
    uct_component_h component;

    ucs_list_for_each (component, CIS_ABI_IMPORTED(uct_components_list), list) {
        if (strncmp(component->name, name, sizeof(component->name)) == 0) {
            return component;
        }
    }

    return NULL;
}
