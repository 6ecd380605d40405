/* SPDX-License-Identifier: BSD-3-Clause
 * Tries each pair of GPUs in two fresh processes, as a job's ranks would be. */
#include "links.h"
#include "child.h"
#include "protocol.h"
#include "table.h"
#include "util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    GPUS_MAX = 64
};

/* By the GPU that acts, then the one whose memory it is. 0 if not tried. */
static struct {
    char put, get;
} cells[GPUS_MAX][GPUS_MAX];

/* Known from the first answer. With one GPU, the pair is that GPU twice. */
static int gpu_count = 2;

static const char *name_of(char verdict)
{
    switch (verdict) {
    case CIS_LINK_DIRECT:
        return "ok";
    case CIS_LINK_STAGED:
        return "staged";
    case CIS_LINK_LOST:
        return "lost";
    case CIS_LINK_BAD:
        return "bad";
    default:
        return "-";
    }
}

/* UCP's older protocols have no put or get of GPU memory. */
static char *const settings[] = {"UCX_PROTO_ENABLE=y", NULL};

/* Returns NULL, or why there is no verdict; the caller frees that. */
static char *try_pair(int a, int b, unsigned seconds, bool verbose)
{
    char *request = cis_format("link %d %d", a, b), *failure = NULL;
    cis_child_t child = cis_child_run(request, settings, seconds);
    const char *error = strstr(child.answer, "error=");

    if (verbose) {
        fputs(child.output, stderr);
    }

    if (child.failure == NULL && strlen(child.answer) > 5) {
        gpu_count = (int)strtol(child.answer + 5, NULL, 10);
        gpu_count = (gpu_count < GPUS_MAX) ? gpu_count : GPUS_MAX;
        b         = (gpu_count == 1) ? a : b;

        cells[a][b].put = child.answer[0];
        cells[a][b].get = child.answer[1];
        cells[b][a].put = child.answer[2];
        cells[b][a].get = child.answer[3];
    } else {
        const char *why = (error != NULL)           ? error + strlen("error=")
                          : (child.failure != NULL) ? child.failure
                                                    : "no answer";

        failure = cis_format("GPU %d and GPU %d: %.*s", a, b,
                             (int)strcspn(why, "\n"), why);
    }

    cis_child_free(&child);
    free(request);
    return failure;
}

/* The first failure ends it: a fault that hangs would do so for each pair. */
static char *try_all_pairs(unsigned seconds, bool verbose)
{
    const bool shows_progress = isatty(STDERR_FILENO) && !verbose;
    char *failure             = NULL;
    int done                  = 0;

    for (int a = 0; a < gpu_count && failure == NULL; ++a) {
        for (int b = a + 1; b < gpu_count && failure == NULL; ++b) {
            if (shows_progress && done > 0) {
                fprintf(stderr, "\rTrying GPU %d and GPU %d (pair %d of %d) ",
                        a, b, done + 1, gpu_count * (gpu_count - 1) / 2);
            }
            failure = try_pair(a, b, seconds, verbose);
            ++done;
        }
    }

    if (shows_progress && done > 1) {
        fputs("\r\033[K", stderr);
    }
    return failure;
}

static int count_of(char verdict)
{
    int count = 0;

    for (int a = 0; a < gpu_count; ++a) {
        for (int b = 0; b < gpu_count; ++b) {
            count +=
                (cells[a][b].put == verdict) + (cells[a][b].get == verdict);
        }
    }
    return count;
}

static void print_matrix(void)
{
    const int width = (count_of(CIS_LINK_STAGED) > 0) ? 13 : 9;

    printf("%18s%-10s", "", "put/get");
    for (int b = 0; b < gpu_count; ++b) {
        printf(" GPU %-*d", (b + 1 < gpu_count) ? width - 4 : 0, b);
    }

    for (int a = 0; a < gpu_count; ++a) {
        printf("\n%18sby GPU %-3d", "", a);
        for (int b = 0; b < gpu_count; ++b) {
            char *cell = (cells[a][b].put == 0)
                             ? cis_format("-")
                             : cis_format("%s/%s", name_of(cells[a][b].put),
                                          name_of(cells[a][b].get));

            printf(" %-*s", (b + 1 < gpu_count) ? width : 0, cell);
            free(cell);
        }
    }
    putchar('\n');
}

static void print_json_list(void)
{
    const char *separator = "";

    fputs("\"links\": [", stdout);
    for (int a = 0; a < gpu_count; ++a) {
        for (int b = 0; b < gpu_count; ++b) {
            if (cells[a][b].put != 0) {
                printf("%s\n      {\"by\": %d, \"to\": %d, \"put\": \"%s\", "
                       "\"get\": \"%s\"}",
                       separator, a, b, name_of(cells[a][b].put),
                       name_of(cells[a][b].get));
                separator = ",";
            }
        }
    }
    fputs("], ", stdout);
}

static void print_cells(bool json)
{
    if (json) {
        print_json_list();
    } else if (count_of(0) < 2 * gpu_count * gpu_count) {
        print_matrix();
    }
}

void cis_links_examine(unsigned seconds, bool verbose)
{
    char *failure    = try_all_pairs(seconds, verbose), *detail;
    const int lost   = count_of(CIS_LINK_LOST);
    const int staged = count_of(CIS_LINK_STAGED);
    const int bad    = count_of(CIS_LINK_BAD);
    const int tried  = lost + bad + staged + count_of(CIS_LINK_DIRECT);

    if (lost + bad > 0) {
        detail =
            (lost > 0)
                ? cis_format("%d of %d copies reported success, but their "
                             "bytes did not arrive",
                             lost, tried)
                : cis_format("%d of %d copies were staged, to avoid a link "
                             "that loses bytes (bad_link)",
                             bad, tried);
        cis_table_add("links", CIS_FAIL, detail,
                      "peer-to-peer copies are broken here, for stock cuda_ipc "
                      "too: turn off PCIe ACS, and the IOMMU or its "
                      "translation (iommu=pt)");
    } else if (failure != NULL) {
        detail = cis_format("%s", failure);
        cis_table_add("links", CIS_FAIL, detail,
                      "`ucx-cuda-safe doctor --verbose` shows UCX's own "
                      "messages");
    } else if (staged > 0) {
        detail = cis_format("%d of %d copies arrived, but not over cuda_safe",
                            staged, tried);
        cis_table_add("links", CIS_WARN, detail,
                      "place ranks on GPUs that are ok here; `nvidia-smi topo "
                      "-p2p r` should agree");
    } else {
        detail = cis_format("every put and get went over cuda_safe");
        cis_table_add("links", CIS_OK, detail, "");
    }

    cis_table_attach(print_cells);
    free(failure);
    free(detail);
}
