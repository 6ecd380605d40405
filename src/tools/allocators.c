/* SPDX-License-Identifier: BSD-3-Clause
 * Knows the variables by which frameworks choose an allocator. */
#include "allocators.h"
#include "protocol.h"
#include "table.h"
#include "util.h"

#include <stdlib.h>
#include <string.h>

/* PyTorch allows spaces anywhere in its setting, and has two names for it. */
static bool torch_has(const char *option)
{
    const char *given = cis_getenv("PYTORCH_CUDA_ALLOC_CONF");
    char *options, *end;
    bool found;

    given   = (given != NULL) ? given : cis_getenv("PYTORCH_ALLOC_CONF");
    options = cis_format("%s", (given != NULL) ? given : "");
    end     = options;
    for (const char *c = options; *c != '\0'; ++c) {
        *end = *c;
        end += *c != ' ';
    }

    *end  = '\0';
    found = cis_list_has(options, ",", option);
    free(options);
    return found;
}

static bool holds(const char *variable, const char *text)
{
    return cis_getenv(variable) != NULL &&
           strstr(cis_getenv(variable), text) != NULL;
}

void cis_allocators_examine(void)
{
    const struct {
        bool is_chosen;
        const char *name, *fix;
    } staged[] = {{torch_has("backend:cudaMallocAsync"),
                   " PyTorch's backend:cudaMallocAsync", " use backend:native"},
                  {torch_has("expandable_segments:True") &&
                       holds("TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC", "0"),
                   " PyTorch's expandable segments without IPC",
                   " unset TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC"},
                  {holds("LD_PRELOAD", "torch_memory_saver"),
                   " SGLang's memory saver", " drop --enable-memory-saver"},
                  {holds("TF_GPU_ALLOCATOR", "cuda_malloc_async"),
                   " TensorFlow's cuda_malloc_async",
                   " unset TF_GPU_ALLOCATOR"},
                  {holds("XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"),
                   " JAX's cuda_async", " unset XLA_PYTHON_CLIENT_ALLOCATOR"}};
    char *names = NULL, *fixes = NULL, *detail;

    for (size_t i = 0; i < CIS_COUNT(staged); ++i) {
        if (staged[i].is_chosen) {
            cis_list_add(&names, ";", staged[i].name);
            cis_list_add(&fixes, ";", staged[i].fix);
        }
    }

    if (names == NULL) {
        cis_table_add("allocators", CIS_OK,
                      "no variable chooses one whose memory is staged", "");
        return;
    }

    detail = cis_format("staged, since CUDA cannot share its memory:%s", names);
    cis_table_add("allocators", CIS_WARN, detail, fixes + 1);
    free(detail);
    free(names);
    free(fixes);
}
