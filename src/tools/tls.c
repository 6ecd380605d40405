/* SPDX-License-Identifier: BSD-3-Clause
 * What the wrapper does about a UCX_TLS that it is given.
 *
 * The value is "all", a list, or "^" and a list to deny. "\name" is a name that
 * is not looked up as an alias. The alias "cuda" means cuda_copy, cuda_ipc and
 * gdr_copy.
 */
#include "tls.h"
#include "util.h"

#include <stdlib.h>
#include <string.h>

static bool names(const char *list, const char *transport)
{
    char *strict = cis_format("\\%s", transport);
    bool found =
        cis_list_has(list, ",", transport) || cis_list_has(list, ",", strict);

    free(strict);
    return found;
}

static void add(char **list, const char *transport)
{
    if (!names(*list, transport)) {
        cis_list_add(list, ",", transport);
    }
}

const char *cis_tls_obstacle(const char *tls)
{
    if (tls == NULL || tls[0] != '^') {
        return NULL;
    }

    return names(tls + 1, "cuda_safe")          ? "cuda_safe"
           : names(tls + 1, "cuda_copy")        ? "cuda_copy"
           : cis_list_has(tls + 1, ",", "cuda") ? "cuda"
                                                : NULL;
}

bool cis_tls_denies_stock(const char *tls)
{
    return tls != NULL && tls[0] == '^' && names(tls + 1, "cuda_ipc");
}

char *cis_tls_complete(const char *tls, bool by_name)
{
    char *copy, *rest, *list = NULL;
    const char *item;

    if (tls == NULL || tls[0] == '^' || cis_list_has(tls, ",", "all")) {
        return NULL;
    }

    /* UCX_TLS does not know the name of our component. */
    copy = cis_format("%s", tls);
    for (rest = copy; (item = strsep(&rest, ",")) != NULL;) {
        if (*item != '\0') {
            cis_list_add(&list, ",",
                         names(item, "cuda_ipc_safe") ? "cuda_safe" : item);
        }
    }

    if (!cis_list_has(list, ",", "cuda")) {
        add(&list, "cuda_copy");
        add(&list, "cuda_ipc");
    }
    if (by_name) {
        add(&list, "cuda_safe");
    }
    free(copy);
    return list;
}
