/* SPDX-License-Identifier: BSD-3-Clause
 * Reads the settings that cudasim.h documents. */

#include "sim.h"

#include <stdio.h>

static const struct {
    const char *name;
    uint64_t *value;
    uint64_t initial, max;
} numbers[] = {
    {"DEVICES", &sim.settings.devices, 2, SIM_MAX_DEVICES},
    {"CAPACITY", &sim.settings.capacity, 16ULL << 30, 1ULL << 40},
    {"VERSION", &sim.settings.version, 13000, 13999},
    {"NODE", &sim.settings.node, 0, SIM_MAX_NODES - 1},
    {"PID", &sim.settings.pid, 0, UINT32_MAX},
    {"PEER_LIMIT", &sim.settings.peer_limit, 8, SIM_MAX_DEVICES},
    {"NVLINKS", &sim.settings.nvlinks, 18, 18},
    {"CLUSTER", &sim.settings.cluster, 0, UINT32_MAX},
    {"CLIQUE", &sim.settings.clique, 0, UINT32_MAX},
    {"IMEX", &sim.settings.imex, 0, 1},
    {"DENY_LEGACY", &sim.settings.deny_legacy, 0, 1},
    {"CAPABILITY", &sim.settings.capability, 90, 999},
    {"CLOSE_BLOCKS", &sim.settings.close_blocks, 0, 1},
    {"MPS", &sim.settings.mps, 0, 1},
    {"BAD_JIT", &sim.settings.bad_jit, 0, 1},
    {"SAME_HANDLE", &sim.settings.same_handle, 0, 1},
    {"UNMAP_WAITS", &sim.settings.unmap_waits, 1, 1},
    {"LOAD_BLOCKS", &sim.settings.load_blocks, 1, 1},
    {"POOL_FIRST", &sim.settings.pool_first, 0, 1},
    {"GREEN_SHARES", &sim.settings.green_shares, 1, 1},
    {"DENY_MAPPING", &sim.settings.deny_mapping, 0, 1},
    {"DENY_RANGE", &sim.settings.deny_range, 0, 1},
    {"WHOLE_PARAMS", &sim.settings.whole_params, 0, 1},
    {"INTEGRATED", &sim.settings.integrated, 0, 1ULL << 40},
    {"SHARED_PCI", &sim.settings.shared_pci, 0, 1},
    {"ADDRESS_SPACE", &sim.settings.address_space, 0, 16ULL << 40},
    {"STEPPED", &sim.settings.stepped, 0, 1},
    {"QUERIES", &sim.settings.queries, 2, UINT32_MAX},
    {"REPORT", &sim.settings.report, 0, 1},
};

/* Reads a number and then `end`, which the end of the text can stand for. */
static bool scan(const char **text_p, char end, uint64_t max, uint64_t *value_p)
{
    unsigned shift = 0;
    char *rest;

    if ((**text_p < '0') || (**text_p > '9')) {
        return false;
    }

    *value_p = strtoull(*text_p, &rest, 10);
    if ((*rest == 'K') || (*rest == 'M') || (*rest == 'G')) {
        shift = (*rest == 'K') ? 10 : (*rest == 'M') ? 20 : 30;
        rest++;
    }

    if ((*value_p > (max >> shift)) || (*rest && (*rest != end))) {
        return false;
    }

    *value_p <<= shift;
    *text_p = *rest ? (rest + 1) : rest;
    return true;
}

static bool scan_pairs(const char *text, sim_pairs_t pairs)
{
    bool all = !strcmp(text, "all");
    uint64_t a, b;

    memset(pairs, all ? 0xff : 0, sizeof(sim_pairs_t));
    while (!all && *text) {
        if (!scan(&text, '-', SIM_MAX_DEVICES - 1, &a) ||
            !scan(&text, ',', SIM_MAX_DEVICES - 1, &b)) {
            return false;
        }

        pairs[a] |= 1U << b;
        pairs[b] |= 1U << a;
    }

    return true;
}

static bool set_no_peers(const char *text)
{
    return scan_pairs(text, sim.settings.no_peers);
}

static bool set_no_nvlink(const char *text)
{
    return scan_pairs(text, sim.settings.no_nvlink);
}

static bool set_drop_reads(const char *text)
{
    return scan_pairs(text, sim.settings.drop_reads);
}

static bool set_drop_writes(const char *text)
{
    return scan_pairs(text, sim.settings.drop_writes);
}

static bool set_fail(const char *text)
{
    uint64_t nth, period, error;
    char calls[1024];

    while (*text) {
        const char *colon = strchr(text, ':');

        if (colon == NULL) {
            return false;
        }

        snprintf(calls, sizeof(calls), "%.*s", (int)(colon - text), text);
        text = colon + 1;
        if (!scan(&text, ':', UINT64_MAX, &nth) ||
            !scan(&text, ':', UINT64_MAX, &period) ||
            !scan(&text, ';', CUDA_ERROR_UNKNOWN, &error)) {
            return false;
        }

        sim_rule_add(calls, nth, period, (int)error);
    }

    return true;
}

static bool set_stale(const char *text)
{
    sim.settings.stale_faults = !strcmp(text, "fault");
    return sim.settings.stale_faults || !strcmp(text, "poison");
}

static bool set_misuse(const char *text)
{
    static const char *const modes[] = {[SIM_MISUSE_LOG]    = "log",
                                        [SIM_MISUSE_ABORT]  = "abort",
                                        [SIM_MISUSE_EXPECT] = "expect"};

    for (size_t mode = 0; mode < SIM_COUNT(modes); mode++) {
        if (!strcmp(text, modes[mode])) {
            sim.settings.misuse = (sim_misuse_mode_t)mode;
            return true;
        }
    }

    return false;
}

static bool set_caller(const char *text)
{
    sim_caller_select(text);
    return true;
}

static const struct {
    const char *name;
    bool (*set)(const char *text);
} texts[] = {{"NO_PEERS", set_no_peers},
             {"NO_NVLINK", set_no_nvlink},
             {"DROP_READS", set_drop_reads},
             {"DROP_WRITES", set_drop_writes},
             {"FAIL", set_fail},
             {"STALE", set_stale},
             {"MISUSE", set_misuse},
             {"CALLER", set_caller}};

static bool set(const char *name, const char *value)
{
    for (size_t i = 0; i < SIM_COUNT(numbers); i++) {
        if (!strcmp(name, numbers[i].name)) {
            return scan(&value, '\0', numbers[i].max, numbers[i].value);
        }
    }

    for (size_t i = 0; i < SIM_COUNT(texts); i++) {
        if (!strcmp(name, texts[i].name)) {
            return texts[i].set(value);
        }
    }

    return false;
}

void sim_settings_set(const char *name, const char *value)
{
    if (!set(name, value)) {
        sim_fatal("invalid setting CUDASIM_%s=%s", name, value);
    }
}

static void load(const char *name)
{
    const char *value;
    char variable[64];

    snprintf(variable, sizeof(variable), "CUDASIM_%s", name);
    value = getenv(variable);
    if ((value != NULL) && (*value != '\0')) {
        sim_settings_set(name, value);
    }
}

void sim_settings_load(void)
{
    for (size_t i = 0; i < SIM_COUNT(numbers); i++) {
        *numbers[i].value = numbers[i].initial;
        load(numbers[i].name);
    }

    for (size_t i = 0; i < SIM_COUNT(texts); i++) {
        load(texts[i].name);
    }
}
