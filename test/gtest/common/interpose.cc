/* SPDX-License-Identifier: BSD-3-Clause
 * Redirects the module's imports. */

#include "interpose.h"

#include "uct.h"

#include <atomic>
#include <cerrno>
#include <cstring>
#include <link.h>
#include <map>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

namespace cis_test
{
namespace
{

std::atomic<int64_t> blocks;
std::atomic<Request> failing_kind;
std::atomic<uint64_t> countdown;
std::atomic<bool> keep_failing;
std::atomic<const char *> first_failed = nullptr;

bool fails(Request kind, const char *name, int error)
{
    const char *none = nullptr;
    uint64_t left    = countdown;

    if (kind != failing_kind) {
        return false;
    }

    while ((left > (keep_failing ? 1 : 0)) &&
           !countdown.compare_exchange_weak(left, left - 1)) {
    }

    if (left == 1) {
        first_failed.compare_exchange_strong(none, name);
        errno = error;
    }

    return left == 1;
}

bool no_memory(const char *name)
{
    return fails(Request::MEMORY, name, ENOMEM);
}

void *counted(void *block)
{
    blocks += (block != nullptr) ? 1 : 0;
    return block;
}

void *hook_malloc(size_t size)
{
    return no_memory("malloc") ? nullptr : counted(malloc(size));
}

void *hook_calloc(size_t count, size_t size)
{
    return no_memory("calloc") ? nullptr : counted(calloc(count, size));
}

void *hook_aligned_alloc(size_t alignment, size_t size)
{
    return no_memory("aligned_alloc") ? nullptr
                                      : counted(aligned_alloc(alignment, size));
}

int hook_posix_memalign(void **block, size_t alignment, size_t size)
{
    const int error = no_memory("posix_memalign")
                          ? ENOMEM
                          : posix_memalign(block, alignment, size);

    blocks += (error == 0) ? 1 : 0;
    return error;
}

void *hook_realloc(void *block, size_t size)
{
    if (no_memory("realloc")) {
        return nullptr;
    }

    return (block == nullptr) ? counted(malloc(size)) : realloc(block, size);
}

char *hook_strdup(const char *text)
{
    return no_memory("strdup") ? nullptr
                               : static_cast<char *>(counted(strdup(text)));
}

void hook_free(void *block)
{
    blocks -= (block != nullptr) ? 1 : 0;
    free(block);
}

/* A hook for a function that returns `failure` and sets errno to `error`. */
#define SYSTEM_HOOK(name, failure, error)                                      \
    {#name, system_hook<name, failure, error>(#name, name)}

template <auto function, int failure, int error, typename Result,
          typename... Arguments>
void *system_hook(const char *function_name, Result (*)(Arguments...))
{
    static const char *name;

    name = function_name;
    return reinterpret_cast<void *>(+[](Arguments... arguments) -> Result {
        return fails(Request::SYSTEM, name, error) ? failure
                                                   : function(arguments...);
    });
}

void *hook_for(const std::string &name)
{
    static const std::map<std::string, void *> hooks = {
        {"malloc", reinterpret_cast<void *>(hook_malloc)},
        {"calloc", reinterpret_cast<void *>(hook_calloc)},
        {"aligned_alloc", reinterpret_cast<void *>(hook_aligned_alloc)},
        {"posix_memalign", reinterpret_cast<void *>(hook_posix_memalign)},
        {"realloc", reinterpret_cast<void *>(hook_realloc)},
        {"strdup", reinterpret_cast<void *>(hook_strdup)},
        {"free", reinterpret_cast<void *>(hook_free)},
        SYSTEM_HOOK(socket, -1, EMFILE),
        SYSTEM_HOOK(bind, -1, ENOMEM),
        SYSTEM_HOOK(listen, -1, EADDRINUSE),
        SYSTEM_HOOK(accept4, -1, EMFILE),
        SYSTEM_HOOK(connect, -1, ENOMEM),
        SYSTEM_HOOK(sendmsg, -1, ENOBUFS),
        SYSTEM_HOOK(eventfd, -1, EMFILE),
        SYSTEM_HOOK(epoll_create1, -1, EMFILE),
        SYSTEM_HOOK(getrandom, -1, ENOSYS),
        SYSTEM_HOOK(pthread_create, EAGAIN, EAGAIN)};
    const auto found = hooks.find(name);

    return (found == hooks.end()) ? nullptr : found->second;
}

/* glibc relocates the addresses in a dynamic section. */
template <typename T> T dynamic_entry(const link_map &module, int64_t tag)
{
    for (const ElfW(Dyn) *entry = module.l_ld; entry->d_tag != DT_NULL;
         ++entry) {
        if (entry->d_tag == tag) {
            return T(entry->d_un.d_val);
        }
    }

    return T();
}

void redirect(const link_map &module, int64_t table_tag, int64_t size_tag)
{
    const auto *symbols = dynamic_entry<const ElfW(Sym) *>(module, DT_SYMTAB);
    const auto *names   = dynamic_entry<const char *>(module, DT_STRTAB);
    const auto *table   = dynamic_entry<const ElfW(Rela) *>(module, table_tag);
    const size_t count =
        dynamic_entry<size_t>(module, size_tag) / sizeof(*table);
    const uintptr_t page = getpagesize();

    for (size_t i = 0; i < count; ++i) {
        const uintptr_t slot = module.l_addr + table[i].r_offset;
        void *hook =
            hook_for(names + symbols[ELF64_R_SYM(table[i].r_info)].st_name);

        if (hook == nullptr) {
            continue;
        }

        if (mprotect(reinterpret_cast<void *>(slot & ~(page - 1)), page,
                     PROT_READ | PROT_WRITE) != 0) {
            throw Error(std::string("mprotect: ") + strerror(errno));
        }

        *reinterpret_cast<void **>(slot) = hook;
    }
}

/* The component is one of the module's variables. */
const link_map &find_module()
{
    void *module = nullptr;
    Dl_info info = {};

    if (is_stock()) {
        throw Skip("not a black-box test");
    }

    if (dladdr1(component(), &info, &module, RTLD_DL_LINKMAP) == 0) {
        throw Error("cannot find the module");
    }

    return *static_cast<link_map *>(module);
}

void install()
{
    [[maybe_unused]] static const bool installed = [] {
        redirect(find_module(), DT_JMPREL, DT_PLTRELSZ);
        redirect(find_module(), DT_RELA, DT_RELASZ);
        return true;
    }();
}

} // namespace

int64_t module_heap_blocks()
{
    install();
    return blocks;
}

void fail_request(Request kind, uint64_t nth, bool lasting)
{
    install();
    countdown    = 0;
    first_failed = nullptr;
    failing_kind = kind;
    keep_failing = lasting;
    countdown    = nth;
}

const char *failed_request()
{
    const char *name = first_failed;

    return (name == nullptr) ? "" : name;
}

/* The table has no exported name, but it is in the zero-initialised data. */
__attribute__((no_sanitize("address", "thread"))) void
replace_in_module(void *function, void *replacement)
{
    const uintptr_t base = find_module().l_addr;
    const auto *header   = reinterpret_cast<const ElfW(Ehdr) *>(base);
    const auto *segments =
        reinterpret_cast<const ElfW(Phdr) *>(base + header->e_phoff);

    for (const auto *one = segments; one < segments + header->e_phnum; ++one) {
        auto *words = reinterpret_cast<void **>(base + one->p_vaddr);

        for (size_t i = one->p_filesz / sizeof(void *);
             (one->p_type == PT_LOAD) && (i < one->p_memsz / sizeof(void *));
             ++i) {
            if (words[i] == function) {
                words[i] = replacement;
            }
        }
    }
}

} // namespace cis_test
