/* SPDX-License-Identifier: BSD-3-Clause
 * Strings and lists for a short-lived, single-threaded command. */
#include "util.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

CIS_PRINTF(1, 0) static void complain(const char *format, va_list arguments)
{
    char text[8192];

    /* One write, so that the lines of several ranks do not mix. */
    vsnprintf(text, sizeof(text), format, arguments);
    fprintf(stderr, "ucx-cuda-safe: %s\n", text);
}

void cis_complain(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
}

void cis_die(int status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    complain(format, arguments);
    va_end(arguments);
    exit(status);
}

char *cis_format(const char *format, ...)
{
    va_list arguments;
    char *text;
    int length;

    va_start(arguments, format);
    length = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (length < 0) {
        cis_die(CIS_EXIT_BROKEN, "out of memory");
    }
    return text;
}

const char *cis_getenv(const char *name)
{
    const char *value = getenv(name);

    return (value == NULL || *value == '\0') ? NULL : value;
}

bool cis_list_has(const char *list, const char *separators, const char *item)
{
    while (list != NULL && *list != '\0') {
        size_t length = strcspn(list, separators);

        if (length == strlen(item) && strncmp(list, item, length) == 0) {
            return true;
        }
        list += length + strspn(list + length, separators);
    }
    return false;
}

void cis_list_add(char **list, const char *separators, const char *item)
{
    char *old = *list;

    if (!cis_list_has(old, separators, item)) {
        *list = (old == NULL) ? cis_format("%s", item)
                              : cis_format("%s%c%s", old, separators[0], item);
        free(old);
    }
}

/* Paths and variables need not be UTF-8, so only ASCII is passed through. */
void cis_print_json_field(const char *name, const char *text, const char *after)
{
    printf("\"%s\": \"", name);
    for (const unsigned char *c = (const void *)text; *c != '\0'; ++c) {
        if (*c < ' ' || *c > '~') {
            printf("\\u%04x", *c);
        } else {
            printf("%s%c", (*c == '"' || *c == '\\') ? "\\" : "", *c);
        }
    }
    printf("\"%s", after);
}
