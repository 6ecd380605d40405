/* SPDX-License-Identifier: BSD-3-Clause
 * The doctor's findings, and their two printed forms. */
#include "config.h"

#include "protocol.h"
#include "table.h"
#include "util.h"

#include <stdio.h>
#include <string.h>

static struct {
    char *check;
    char *status;
    char *detail;
    char *fix;
    void (*print_more)(bool json);
} rows[32];

static size_t row_count;

void cis_table_add(const char *check, const char *status, const char *detail,
                   const char *fix)
{
    if (row_count == CIS_COUNT(rows)) {
        cis_die(CIS_EXIT_BROKEN, "the probe said too much: install again");
    }

    rows[row_count].check  = cis_format("%s", check);
    rows[row_count].status = cis_format("%s", status);
    rows[row_count].detail = cis_format("%s", detail);
    rows[row_count].fix    = cis_format("%s", fix);
    ++row_count;
}

void cis_table_attach(void (*print_more)(bool json))
{
    rows[row_count - 1].print_more = print_more;
}

bool cis_table_has(const char *check)
{
    for (size_t i = 0; i < row_count; ++i) {
        if (strcmp(rows[i].check, check) == 0) {
            return true;
        }
    }
    return false;
}

bool cis_table_failed(void)
{
    for (size_t i = 0; i < row_count; ++i) {
        if (strcmp(rows[i].status, CIS_FAIL) == 0) {
            return true;
        }
    }
    return false;
}

void cis_table_print_text(void)
{
    for (size_t i = 0; i < row_count; ++i) {
        printf("%-11s %-5s %s\n", rows[i].check, rows[i].status,
               rows[i].detail);
        if (*rows[i].fix != '\0') {
            printf("%17s fix: %s\n", "", rows[i].fix);
        }
        if (rows[i].print_more != NULL) {
            rows[i].print_more(false);
        }
    }

    puts(cis_table_failed()
             ? "\nTransfers would fail or stay off cuda_safe: see FAIL above."
             : "\ncuda_safe works here under `ucx-cuda-safe run`.");
}

void cis_table_print_json(void)
{
    printf("{\n  \"version\": \"%s\",\n  \"ok\": %s,\n  \"checks\": [\n",
           PACKAGE_VERSION, cis_table_failed() ? "false" : "true");
    for (size_t i = 0; i < row_count; ++i) {
        bool failed = strcmp(rows[i].status, CIS_FAIL) == 0;

        fputs("    {", stdout);
        cis_print_json_field("name", rows[i].check, ", ");
        cis_print_json_field("status", failed ? "fail" : rows[i].status, ", ");
        cis_print_json_field("detail", rows[i].detail, ", ");
        if (rows[i].print_more != NULL) {
            rows[i].print_more(true);
        }
        cis_print_json_field("fix", rows[i].fix,
                             (i + 1 < row_count) ? "},\n" : "}\n");
    }
    puts("  ]\n}");
}
