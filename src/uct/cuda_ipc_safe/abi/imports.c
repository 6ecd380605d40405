/* SPDX-License-Identifier: BSD-3-Clause
 * Binds the module to one UCX, as the dynamic linker would. */
#include "imports.h"
#include "loaded.h"

#include <dlfcn.h>
#include <stddef.h>

cis_abi_imports_t cis_abi_imports;

/* A jump leaves every argument alone, so one form serves all signatures. The
 * first instruction marks a target of indirect calls. */
#if defined(__x86_64__)
#define JUMP "endbr64\n jmp *cis_abi_imports + cis_slot(%rip)\n"
#elif defined(__aarch64__)
#define JUMP                                                                   \
    "hint 34\n adrp x16, cis_abi_imports + cis_slot\n"                         \
    "ldr x16, [x16, :lo12:cis_abi_imports + cis_slot]\n br x16\n"
#else
#error "CUDA runs only on x86-64 and aarch64"
#endif

#define DEFINE(name)                                                           \
    ".globl " #name "\n .hidden " #name "\n .type " #name ", %function\n"      \
    ".p2align 4\n" #name ":\n" JUMP ".size " #name ", . - " #name "\n"         \
    ".set cis_slot, cis_slot + 8\n"

/* In the order of cis_abi_imports_t. */
__asm__(".pushsection .text\n .set cis_slot, 0\n" CIS_ABI_FUNCTIONS(DEFINE)
            CIS_ABI_NEWER_FUNCTIONS(DEFINE) ".popsection");

/* The tables of settings name it, but per_series.c does not pass it on. */
/* NOLINTNEXTLINE(misc-use-internal-linkage) */
void ucs_config_doc_nop(void *text, const void *arg)
{
}

/* In the global scope a program may replace UCX's functions, and may hold the
 * live copy of its variables. But that scope may also belong to another UCX. */
static void *look_up(const void *in_libuct, const char *name)
{
    void *symbol = NULL;

    if (dlsym(RTLD_DEFAULT, CIS_LIBUCS_MARK) ==
        cis_loaded_symbol(in_libuct, CIS_LIBUCS_MARK)) {
        symbol = dlsym(RTLD_DEFAULT, name);
    }
    return (symbol != NULL) ? symbol : cis_loaded_symbol(in_libuct, name);
}

const char *cis_abi_imports_find(const void *in_libuct,
                                 cis_abi_imports_t *imports)
{
#define NEEDED(name) {#name, &imports->name##_address, true},
#define NEWER(name)  {#name, &imports->name##_address, false},
    const struct {
        const char *name;
        void **slot;
        bool needed;
    } wanted[] = {CIS_ABI_FUNCTIONS(NEEDED) CIS_ABI_NEWER_FUNCTIONS(NEWER)
                      CIS_ABI_VARIABLES(NEEDED)};

    for (size_t i = 0; i < sizeof(wanted) / sizeof(wanted[0]); ++i) {
        *wanted[i].slot = look_up(in_libuct, wanted[i].name);
        if (*wanted[i].slot == NULL && wanted[i].needed) {
            return wanted[i].name;
        }
    }
    return NULL;
}
