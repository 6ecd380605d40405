/* SPDX-License-Identifier: BSD-3-Clause
 * Reads settings as UCX does. */
#include "setting.h"

#include <stdlib.h>
#include <string.h>

char *cis_setting_read(const char *name)
{
    /* The series differ only after release, so with nothing but zeros from
     * there on, each reads this as a table of one entry. */
    ucs_config_field_t fields[3] = {
        {.name      = name,
         .dfl_value = "",
         .parser    = {.read    = ucs_config_sscanf_string,
                       .release = ucs_config_release_string}}};
    ucs_config_global_list_entry_t table = {
        .prefix = "", .table = fields, .size = sizeof(char *)};
    char **value = cis_setting_read_all(&table);
    char *copy   = (value == NULL || **value == '\0') ? NULL : strdup(*value);

    cis_setting_free_all(&table, value);
    return copy;
}

bool cis_setting_lists(const char *list, const char *item)
{
    while (*list != '\0') {
        size_t length;

        list += strspn(list, ",\\");
        length = strcspn(list, ",");
        if (length == strlen(item) && strncmp(list, item, length) == 0) {
            return true;
        }
        list += length;
    }
    return false;
}

void *cis_setting_read_all(ucs_config_global_list_entry_t *table)
{
    void *values = calloc(1, table->size);

    if (values != NULL &&
        ucs_config_parser_fill_opts(values, table, UCS_DEFAULT_ENV_PREFIX, 0) !=
            UCS_OK) {
        free(values);
        return NULL;
    }
    return values;
}

void cis_setting_free_all(ucs_config_global_list_entry_t *table, void *values)
{
    if (values != NULL) {
        ucs_config_parser_release_opts(values, table->table);
        free(values);
    }
}
