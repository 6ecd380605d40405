/* SPDX-License-Identifier: BSD-3-Clause
 * Preloaded, it makes the simulator's function $CIS_UNHOOKABLE begin with code
 * that UCM cannot move, as a new driver's may. For x86-64. */

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Five of these do no more than the instruction of five bytes that they
 * replace. */
#define CLD 0xfc

__attribute__((constructor)) static void spoil(void)
{
    const char *name = getenv("CIS_UNHOOKABLE");
    size_t page      = (size_t)sysconf(_SC_PAGESIZE);
    char *code  = name ? dlsym(dlopen("libcuda.so.1", RTLD_NOW), name) : NULL;
    char *start = code - ((uintptr_t)code % page);

    if ((code == NULL) ||
        (mprotect(start, page, PROT_READ | PROT_WRITE) != 0)) {
        abort();
    }

    memset(code, CLD, 5);
    mprotect(start, page, PROT_READ | PROT_EXEC);
}
