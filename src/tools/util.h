/* SPDX-License-Identifier: BSD-3-Clause
 * Strings and lists for a short-lived, single-threaded command.
 *
 * Running out of memory ends the command, so no caller checks for it.
 */
#ifndef CIS_TOOLS_UTIL_H
#define CIS_TOOLS_UTIL_H

#include <stdbool.h>
#include <stddef.h>

#define CIS_COUNT(array)        (sizeof(array) / sizeof((array)[0]))
#define CIS_PRINTF(text, first) __attribute__((format(printf, text, first)))

/* Exit statuses of our own. From 125 up they are those of env(1). */
enum {
    CIS_EXIT_USAGE          = 2,
    CIS_EXIT_BROKEN         = 125,
    CIS_EXIT_NOT_EXECUTABLE = 126,
    CIS_EXIT_NOT_FOUND      = 127
};

/* One line on stderr, after the command's name. */
CIS_PRINTF(1, 2) void cis_complain(const char *format, ...);
CIS_PRINTF(2, 3) _Noreturn void cis_die(int status, const char *format, ...);

/* The caller frees the result. */
CIS_PRINTF(1, 2) char *cis_format(const char *format, ...);

/* NULL if the variable is unset or empty. */
const char *cis_getenv(const char *name);

/* Whether `item` is in `list`, whose items any of `separators` divides. */
bool cis_list_has(const char *list, const char *separators, const char *item);

/* Appends `item` with separators[0], unless it is there. *list is NULL or from
 * the heap, and stays the caller's. */
void cis_list_add(char **list, const char *separators, const char *item);

/* The bytes of the UTF-8 character that `text` begins with, or 0 for a control
 * character or a byte that is not UTF-8. */
int cis_printable_length(const char *text);

/* Prints on stdout, with nothing that a terminal would act on. */
void cis_print_plain_text(const char *text);

/* Prints "name": "text" on stdout, and then `after` as it is. */
void cis_print_json_field(const char *name, const char *text,
                          const char *after);

/* From the least to the greatest. */
void cis_sort(double *values, size_t count);

#endif
