/* SPDX-License-Identifier: BSD-3-Clause
 * Rewrites UCX_TLS so that cuda_safe takes the place of stock cuda_ipc.
 *
 * The value is "all", a list, or "^" and a list to deny. "\name" is a name that
 * is not looked up as an alias. The alias "cuda" means cuda_copy, cuda_ipc and
 * gdr_copy, and cannot be taught about us.
 */
#include "tls.h"
#include "util.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

/* Spelt out, a missing gdr_copy earns a warning that the alias did not. A host
 * with no driver is a login node, and says nothing about the others. */
static bool gdr_copy_may_exist(void)
{
    return access("/dev/gdrdrv", F_OK) == 0 ||
           dlopen("libcuda.so.1", RTLD_LAZY) == NULL;
}

static char *rewrite_allowed(const char *tls, bool keep_stock)
{
    char *copy = cis_format("%s", tls), *rest = copy, *list = NULL;
    const char *item;

    while ((item = strsep(&rest, ",")) != NULL) {
        if (!keep_stock && strcmp(item, "cuda") == 0) {
            add(&list, "cuda_copy");
            add(&list, "cuda_safe");
            if (gdr_copy_may_exist()) {
                add(&list, "gdr_copy");
            }
        } else if ((!keep_stock && names(item, "cuda_ipc")) ||
                   names(item, "cuda_ipc_safe")) {
            /* The second is our component, which UCX_TLS does not know. */
            add(&list, "cuda_safe");
        } else if (*item != '\0') {
            cis_list_add(&list, ",", item);
        }
    }

    if (!cis_list_has(list, ",", "cuda")) {
        add(&list, "cuda_copy");
    }
    add(&list, "cuda_safe");
    free(copy);
    return list;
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

char *cis_tls_rewrite(const char *tls, bool keep_stock)
{
    /* UCX takes "^all" for "all". */
    if (tls == NULL || tls[strspn(tls, "^,")] == '\0' ||
        strcmp(tls + (tls[0] == '^'), "all") == 0) {
        return cis_format("%s", keep_stock ? "all" : "^cuda_ipc");
    }

    if (cis_list_has(tls + (tls[0] == '^'), ",", "all")) {
        cis_die(CIS_EXIT_BROKEN, "UCX_TLS=%s is invalid: all must stand alone",
                tls);
    }

    if (tls[0] != '^') {
        return rewrite_allowed(tls, keep_stock);
    }

    if (keep_stock || cis_tls_obstacle(tls) || names(tls + 1, "cuda_ipc")) {
        return cis_format("%s", tls);
    }
    return cis_format("%s,cuda_ipc", tls);
}
