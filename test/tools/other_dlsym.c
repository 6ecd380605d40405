/* SPDX-License-Identifier: BSD-3-Clause
 * Preloaded, stands in for dlsym as GPU-sharing layers do: it passes each
 * lookup on by an ordinary call, so libc takes this library for the caller. */
#include <dlfcn.h>
#include <stddef.h>

void *dlsym(void *handle, const char *name)
{
    __typeof__(dlsym) *real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
    void *volatile found;

    if (real == NULL) {
        real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
    }
    found = real(handle, name);
    return found;
}
