/* SPDX-License-Identifier: BSD-3-Clause
 * Parses a workload.
 */
#include "workload.h"

#include "pair.h"

#include <stdlib.h>
#include <string.h>

static op_t parse_op(const char *name)
{
    static const char *const names[] = {[OP_PUT]        = "put",
                                        [OP_GET]        = "get",
                                        [OP_TAG]        = "tag",
                                        [OP_UNEXPECTED] = "unexpected",
                                        [OP_KEYS]       = "keys"};

    for (size_t op = 0; op < sizeof(names) / sizeof(names[0]); ++op) {
        if (strcmp(name, names[op]) == 0) {
            return (op_t)op;
        }
    }
    fail("unknown operation '%s'", name);
}

static size_t *find_field(workload_t *workload, const char *name)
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
                  {"rounds", &workload->rounds},
                  {"milliseconds", &workload->milliseconds}};

    for (size_t i = 0; i < sizeof(fields) / sizeof(fields[0]); ++i) {
        if (strcmp(name, fields[i].name) == 0) {
            return fields[i].value;
        }
    }
    fail("unknown field '%s'", name);
}

workload_t workload_parse(const char *text)
{
    workload_t workload = {.size        = 1,
                           .window      = 1,
                           .pieces      = 1,
                           .allocations = 1,
                           .threads     = 1,
                           .rounds      = 1};
    char *copy          = strdupa(text);
    char *rest          = copy;

    workload.op = parse_op(strsep(&rest, ","));
    while (rest != NULL) {
        char *value   = strsep(&rest, ",");
        size_t *field = find_field(&workload, strsep(&value, "="));
        char *end     = value;

        if (value != NULL) {
            *field = strtoul(value, &end, 10);
        }
        if (end == value || *end != '\0') {
            fail("'%s' has a field without a number", text);
        }
    }

    if (!workload.size || !workload.window || !workload.threads ||
        !workload.allocations || workload.allocations > workload.pieces) {
        fail("'%s' does not describe a workload", text);
    }
    return workload;
}
