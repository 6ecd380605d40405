/* SPDX-License-Identifier: BSD-3-Clause
 * Process-wide counters, shown in UCX's VFS and in the report at exit.
 */
#include "stats.h"

#include <ucs/vfs/base/vfs_obj.h>

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define CIS_STAT_NAME(upper, lower) #lower,

uint64_t cis_stats[CIS_STAT_LAST];

static const char *const names[] = {CIS_STATS(CIS_STAT_NAME)};
static uint64_t fallbacks[CIS_REASON_LAST];
static UCS_LIST_HEAD(traffic_list);
static atomic_bool report_wanted;

void cis_traffic_attach(cis_traffic_t *traffic)
{
    cis_lock();
    ucs_list_add_tail(&traffic_list, &traffic->link);
    cis_unlock();
}

void cis_traffic_detach(cis_traffic_t *traffic)
{
    cis_lock();
    for (int stat = 0; stat < CIS_STAT_TRAFFIC_END; ++stat) {
        cis_stats[stat] += traffic->value[stat];
    }

    ucs_list_del(&traffic->link);
    cis_unlock();
}

void cis_stats_count_fallback(cis_reason_t reason)
{
    uint64_t count;

    cis_lock();
    ++cis_stats[CIS_STAT_FALLBACKS];
    count = ++fallbacks[reason];
    cis_unlock();
    if (count == 1) {
        cis_reason_explain(reason);
    }
}

/* With the lock held. */
static uint64_t stat_value(uint64_t stat)
{
    uint64_t value = cis_stats[stat];
    cis_traffic_t *traffic;

    if ((stat < CIS_STAT_TRAFFIC_END) && !cis_is_forked()) {
        ucs_list_for_each (traffic, &traffic_list, link) {
            value += traffic->value[stat];
        }
    }

    return value;
}

/* table is fallbacks, or NULL for a statistic. */
static void read_file(void *object, ucs_string_buffer_t *text, void *table,
                      uint64_t index)
{
    uint64_t value;

    cis_lock();
    value = (table != NULL) ? fallbacks[index] : stat_value(index);
    cis_unlock();
    ucs_string_buffer_appendf(text, "%" PRIu64 "\n", value);
}

void cis_stats_publish(void)
{
    if (ucs_vfs_obj_add_dir(NULL, cis_stats, "uct/cuda_ipc_safe") != UCS_OK) {
        return;
    }

    for (int stat = 0; stat < CIS_STAT_LAST; ++stat) {
        ucs_vfs_obj_add_ro_file(cis_stats, read_file, NULL, stat, "%s",
                                names[stat]);
    }

    for (int reason = CIS_USABLE + 1; reason < CIS_REASON_LAST; ++reason) {
        ucs_vfs_obj_add_ro_file(cis_stats, read_file, fallbacks, reason,
                                "fallback_%s", cis_reason_name(reason));
    }
}

void cis_stats_report_at_exit(void)
{
    report_wanted = true;
}

size_t cis_stats_format(char text[CIS_STATS_TEXT_SIZE], bool all)
{
    size_t length = 0;

    for (int stat = 0; stat < (all ? (int)CIS_STAT_LAST : CIS_STAT_TOTALS_END);
         ++stat) {
        length += snprintf(text + length, CIS_STATS_TEXT_SIZE - length,
                           "%s%s=%" PRIu64, (stat == 0) ? "" : " ", names[stat],
                           stat_value(stat));
    }

    for (int reason = CIS_USABLE + 1; reason < CIS_REASON_LAST; ++reason) {
        if (all || (fallbacks[reason] != 0)) {
            length += snprintf(text + length, CIS_STATS_TEXT_SIZE - length,
                               " fallback_%s=%" PRIu64, cis_reason_name(reason),
                               fallbacks[reason]);
        }
    }

    return length;
}

/* Programs open and close domains several times, and some never close the
 * last, so only the exit gives one report per process. */
__attribute__((destructor)) static void print_report(void)
{
    char line[CIS_STATS_TEXT_SIZE];
    char host[HOST_NAME_MAX + 1] = "";

    if (!report_wanted || cis_is_forked() || !cis_lock_within(1)) {
        return;
    }

    cis_stats_format(line, false);
    cis_unlock();
    gethostname(host, sizeof(host) - 1);
    fprintf(stderr, "cuda_safe[%s:%d]: %s\n", host, (int)getpid(), line);
}
