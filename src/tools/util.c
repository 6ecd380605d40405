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

int cis_printable_length(const char *text)
{
    static const unsigned least[] = {0, 0, 0xa0, 0x800, 0x10000};
    const unsigned char *bytes    = (const void *)text;
    const int length = (*bytes >= 0xf0) ? 4 : (*bytes >= 0xe0) ? 3 : 2;
    unsigned point   = *bytes & (0x7fU >> length);

    if (*bytes < 0xc0 || *bytes >= 0xf8) {
        return *bytes >= ' ' && *bytes <= '~';
    }

    for (int i = 1; i < length; ++i) {
        if ((bytes[i] & 0xc0) != 0x80) {
            return 0;
        }
        point = (point << 6) | (bytes[i] & 0x3fU);
    }
    return (point >= least[length] && point <= 0x10ffff &&
            (point < 0xd800 || point > 0xdfff))
               ? length
               : 0;
}

/* Any other byte is printed as two hex digits after `escape`. */
static void print_escaped(const char *text, const char *quoted,
                          const char *escape)
{
    while (*text != '\0') {
        int length = cis_printable_length(text);

        if (length > 0) {
            printf("%s%.*s", strchr(quoted, *text) ? "\\" : "", length, text);
        } else {
            printf("%s%02x", escape, (unsigned char)*text);
        }
        text += (length > 0) ? length : 1;
    }
}

void cis_print_plain_text(const char *text)
{
    print_escaped(text, "", "\\x");
}

void cis_print_json_field(const char *name, const char *text, const char *after)
{
    printf("\"%s\": \"", name);
    print_escaped(text, "\"\\", "\\u00");
    printf("\"%s", after);
}

static int by_value(const void *a, const void *b)
{
    double left = *(const double *)a, right = *(const double *)b;

    return (left > right) - (left < right);
}

void cis_sort(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), by_value);
}
