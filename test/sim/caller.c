/* SPDX-License-Identifier: BSD-3-Clause
 * Tells which shared object made a call. */

#include "sim.h"

#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <unwind.h>

typedef enum {
    CALLER_OTHER,
    CALLER_SELECTED,
    CALLER_HOOK, /* UCM, on behalf of its own caller */
    CALLER_SIM
} caller_t;

typedef struct {
    uintptr_t start, end;
    caller_t caller;
} segment_t;

static char selected[128];

/* A hit must be cheap, since benchmarks count with a caller selected. Objects
 * that call the driver are assumed to stay loaded until the next selection. */
static segment_t cache[32];
static size_t cached;

void sim_caller_select(const char *name)
{
    snprintf(selected, sizeof(selected), "%s", name);
    cached = 0;
}

static caller_t classify(const char *path, const segment_t *segment)
{
    const char *slash = strrchr(path, '/');
    const char *name  = slash ? (slash + 1) : path;
    uintptr_t self    = (uintptr_t)classify;

    if ((self >= segment->start) && (self < segment->end)) {
        return CALLER_SIM;
    }

    if (strstr(*name ? name : program_invocation_short_name, selected)) {
        return CALLER_SELECTED;
    }

    return strncmp(name, "libucm", 6) ? CALLER_OTHER : CALLER_HOOK;
}

/* The segment comes in as the one address to look for. */
static int find_segment(struct dl_phdr_info *info, size_t size, void *arg)
{
    segment_t *segment = arg;

    (void)size;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &info->dlpi_phdr[i];
        uintptr_t start          = info->dlpi_addr + header->p_vaddr;

        if ((header->p_type == PT_LOAD) &&
            (segment->start - start < header->p_memsz)) {
            segment->start  = start;
            segment->end    = start + header->p_memsz;
            segment->caller = classify(info->dlpi_name, segment);
            return 1;
        }
    }

    return 0;
}

static caller_t caller_at(uintptr_t address)
{
    segment_t segment = {address, address, CALLER_OTHER};

    for (size_t i = 0; i < cached; i++) {
        if ((address >= cache[i].start) && (address < cache[i].end)) {
            return cache[i].caller;
        }
    }

    if (dl_iterate_phdr(find_segment, &segment)) {
        cached %= SIM_COUNT(cache);
        cache[cached++] = segment;
    }

    return segment.caller;
}

static _Unwind_Reason_Code skip_hooks(struct _Unwind_Context *frame, void *arg)
{
    caller_t *caller = arg;

    *caller = caller_at(_Unwind_GetIP(frame));
    return (*caller >= CALLER_HOOK) ? _URC_NO_REASON : _URC_END_OF_STACK;
}

bool sim_caller_is_selected(const void *return_address, bool hooked)
{
    caller_t caller;

    if (selected[0] == '\0') {
        return true;
    }

    caller = caller_at((uintptr_t)return_address);
    if (hooked && (caller == CALLER_HOOK)) {
        _Unwind_Backtrace(skip_hooks, &caller);
    }

    return caller == CALLER_SELECTED;
}
