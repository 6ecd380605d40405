/* SPDX-License-Identifier: BSD-3-Clause
 * Parses a workload.
 */
#include "workload.h"

#include "pair.h"

#include <stdlib.h>
#include <string.h>

static cis_op_t parse_op(const char *name)
{
    static const char *const names[] = {[CIS_OP_PUT]        = "put",
                                        [CIS_OP_GET]        = "get",
                                        [CIS_OP_TAG]        = "tag",
                                        [CIS_OP_UNEXPECTED] = "unexpected",
                                        [CIS_OP_KEYS]       = "keys"};

    for (size_t op = 0; op < sizeof(names) / sizeof(names[0]); ++op) {
        if (strcmp(name, names[op]) == 0) {
            return (cis_op_t)op;
        }
    }
    cis_fail("unknown operation '%s'", name);
}

static size_t *find_field(cis_workload_t *workload, const char *name)
{
    const struct {
        const char *name;
        size_t *value;
    } fields[] = {{"size", &workload->size},
                  {"window", &workload->window},
                  {"pieces", &workload->pieces},
                  {"allocations", &workload->allocations},
                  {"threads", &workload->threads},
                  {"random", &workload->random},
                  {"fresh", &workload->fresh},
                  {"empty_polls", &workload->empty_polls},
                  {"list", &workload->list},
                  {"chunked", &workload->chunked},
                  {"turns", &workload->turns},
                  {"compute", &workload->compute},
                  {"rounds", &workload->rounds},
                  {"milliseconds", &workload->milliseconds}};

    for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); ++i) {
        if (strcmp(name, fields[i].name) == 0) {
            return fields[i].value;
        }
    }
    cis_fail("unknown field '%s'", name);
}

cis_workload_t cis_workload_parse(const char *text)
{
    cis_workload_t workload = {.size        = 1,
                               .window      = 1,
                               .pieces      = 1,
                               .allocations = 1,
                               .threads     = 1,
                               .rounds      = 1};
    char *copy              = strdupa(text);
    char *rest              = copy;

    workload.op = parse_op(strsep(&rest, ","));
    while (rest != NULL) {
        char *value   = strsep(&rest, ",");
        size_t *field = find_field(&workload, strsep(&value, "="));
        char *end     = value;

        if (value != NULL) {
            *field = strtoul(value, &end, 10);
        }
        if (end == value || *end != '\0') {
            cis_fail("'%s' has a field without a number", text);
        }
    }

    if (!workload.size || !workload.window || !workload.threads ||
        !workload.allocations || workload.allocations > workload.pieces) {
        cis_fail("'%s' does not describe a workload", text);
    }
    return workload;
}
