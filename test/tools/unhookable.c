/* SPDX-License-Identifier: BSD-3-Clause
 * Preloaded, it keeps UCM from hooking the function $CIS_UNHOOKABLE. */

#include "unhookable.h"

__attribute__((constructor)) static void spoil(void)
{
    const char *name = getenv("CIS_UNHOOKABLE");

    make_unhookable(name ? name : "");
}
