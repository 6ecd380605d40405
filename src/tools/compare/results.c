/* SPDX-License-Identifier: BSD-3-Clause
 * Works out medians, ratios and advice, for every form of the report. */
#include "results.h"

#include "../util.h"

#include <stdlib.h>
#include <string.h>

const cis_column_t cis_columns[CIS_COLUMNS] = {
    [CIS_SAFE]      = {"cuda_safe", "cuda_safe", "cuda_safe", NULL},
    [CIS_STOCK]     = {"cuda_ipc", "stock cuda_ipc", "cuda_ipc", NULL},
    [CIS_KERNEL]    = {"kernel", "with the copy kernel", "cuda_safe",
                       "UCX_CUDA_IPC_SAFE_KERNEL=y"},
    [CIS_UNBATCHED] = {"unbatched", "without batching", "cuda_safe",
                       "UCX_CUDA_IPC_SAFE_GATHER=n"},
    [CIS_BARE]      = {"bare", "bare driver copy", "bare", NULL}};

const char *const cis_unit_names[CIS_UNITS] = {[CIS_UNIT_TIME]      = "us",
                                               [CIS_UNIT_RATE]      = "M/s",
                                               [CIS_UNIT_BANDWIDTH] = "GB/s"};

void cis_times_add(cis_times_t *times, double seconds)
{
    double *longer =
        reallocarray(times->seconds, times->count + 1, sizeof(*longer));

    if (longer == NULL) {
        cis_die(CIS_EXIT_BROKEN, "out of memory");
    }
    longer[times->count++] = seconds;
    times->seconds         = longer;
}

cis_summary_t cis_summarise(const cis_times_t *times)
{
    const unsigned last = times->count - 1;
    cis_times_t sorted  = {0};
    cis_summary_t summary;

    do {
        cis_times_add(&sorted, times->seconds[sorted.count]);
    } while (sorted.count < times->count);
    cis_sort(sorted.seconds, sorted.count);

    summary.fastest = sorted.seconds[0];
    summary.slowest = sorted.seconds[last];
    summary.median =
        (sorted.seconds[last / 2] + sorted.seconds[(last + 1) / 2]) / 2;
    summary.spread = (summary.slowest - summary.fastest) / summary.median;
    free(sorted.seconds);
    return summary;
}

double cis_figure(const cis_speed_t *row, double seconds)
{
    switch (row->unit) {
    case CIS_UNIT_TIME:
        return seconds * 1e6;
    case CIS_UNIT_RATE:
        return 1e-6 / seconds;
    default:
        return (double)row->size * 1e-9 / seconds;
    }
}

bool cis_ratio(const cis_speed_t *row, int column, cis_ratio_t *ratio_p)
{
    const cis_times_t *our_times   = &row->times[column];
    const cis_times_t *stock_times = &row->times[CIS_STOCK];
    cis_summary_t ours, stock;

    if (!cis_times_valid(our_times) || !cis_times_valid(stock_times)) {
        return false;
    }

    ours               = cis_summarise(our_times);
    stock              = cis_summarise(stock_times);
    ratio_p->least     = stock.fastest / ours.slowest;
    ratio_p->median    = stock.median / ours.median;
    ratio_p->most      = stock.slowest / ours.fastest;
    ratio_p->undecided = our_times->count < 2 || stock_times->count < 2 ||
                         (ratio_p->least <= 1 && ratio_p->most >= 1);
    return true;
}

const cis_advice_t *cis_advise(const cis_outcome_t *closing)
{
    static const cis_advice_t advice[] = {
        {"returns", "does not wait for it", "background", "the default"},
        {"waits", "waits for it, but blocks no other thread", "background",
         "the default"},
        {"blocks", "waits for it, and blocks other threads", "progress",
         "or lazy, if a kernel can wait for its own process"}};

    for (size_t i = 0; closing->outcome && i < CIS_COUNT(advice); ++i) {
        if (strcmp(closing->outcome, advice[i].outcome) == 0) {
            return &advice[i];
        }
    }
    return NULL;
}

char *cis_describe(const cis_machine_t *machine)
{
    char *cards = machine->one_card
                      ? cis_format("One %s", machine->card)
                      : cis_format("%s and %s, link: %s", machine->card,
                                   machine->other_card, machine->link);
    char *line  = cis_format("%s; driver %s (CUDA %s); UCX %s", cards,
                             machine->driver, machine->cuda, machine->ucx);

    free(cards);
    return line;
}

const char *cis_caveat(const cis_machine_t *machine)
{
    if (machine->simulated) {
        return "This is a simulated driver: the speeds mean nothing, and the "
               "outcomes are the simulator's guesses.";
    }
    return machine->one_card
               ? "Both processes share one card: the speeds say nothing about "
                 "NVLink or PCIe, "
                 "and the driver may not combine the copies of a batch."
               : NULL;
}
