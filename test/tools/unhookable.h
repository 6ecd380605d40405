/* SPDX-License-Identifier: BSD-3-Clause
 * Makes a function of the simulator begin with code that UCM cannot move, as a
 * new driver's may. For x86-64, before anything has hooked it. */
#ifndef CIS_TEST_UNHOOKABLE_H
#define CIS_TEST_UNHOOKABLE_H

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Five of these do no more than the instruction of five bytes that they
 * replace. */
#define CLD 0xfc

static inline void make_unhookable(const char *name)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *code  = (char *)dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    char *start = code - ((uintptr_t)code % page);

    if (!code || (mprotect(start, page, PROT_READ | PROT_WRITE) != 0)) {
        abort();
    }

    memset(code, CLD, 5);
    mprotect(start, page, PROT_READ | PROT_EXEC);
}

#endif
