/* SPDX-License-Identifier: BSD-3-Clause
 * Rules that make calls fail. */

#include "sim.h"

static struct rule {
    sim_call_set_t calls;
    uint64_t countdown; /* To the next failure; 0 once the rule is spent */
    uint64_t period;
    CUresult error;
} rules[16];

static size_t rule_count;
static const char *last_failed = "";

void sim_rule_add(const char *calls, uint64_t nth, uint64_t period, int error)
{
    if ((nth == 0) || (error == 0) || (rule_count == SIM_COUNT(rules))) {
        sim_fatal("cannot fail '%s': nth or error is 0, or too many rules",
                  calls);
    }

    rules[rule_count++] =
        (struct rule){sim_call_set(calls), nth, period, (CUresult)error};
}

void sim_rules_clear(void)
{
    rule_count = 0;
}

CUresult sim_rules_apply(sim_call_id_t id)
{
    CUresult status = CUDA_SUCCESS;

    for (struct rule *rule = rules; rule < rules + rule_count; rule++) {
        if (!rule->calls.has[id] || (rule->countdown == 0)) {
            continue;
        }

        if (--rule->countdown == 0) {
            rule->countdown = rule->period;
            status          = rule->error;
        }
    }

    if (status != CUDA_SUCCESS) {
        sim.counters[CUDASIM_INJECTED]++;
        last_failed = sim_call_name(id);
    }

    return status;
}

const char *sim_rules_last_failed(void)
{
    return last_failed;
}
