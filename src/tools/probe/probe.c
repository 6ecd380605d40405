/* SPDX-License-Identifier: BSD-3-Clause
 * What the probe's checks share: rows, UCX's log and UCX's settings. */
#include "probe.h"

#include "abi/setting.h"

#include <ucs/debug/log_def.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t message_lock = PTHREAD_MUTEX_INITIALIZER;
static char message[CIS_PROBE_TEXT_MAX];
static int message_weight;

static void make_one_field(char *text)
{
    while ((text = strpbrk(text, "\t\n")) != NULL) {
        *text = ' ';
    }
}

void cis_probe_row(const char *check, const char *status, const char *fix,
                   const char *detail, ...)
{
    char detail_text[2 * CIS_PROBE_TEXT_MAX], fix_text[CIS_PROBE_TEXT_MAX];
    va_list arguments;

    va_start(arguments, detail);
    vsnprintf(detail_text, sizeof(detail_text), detail, arguments);
    va_end(arguments);
    snprintf(fix_text, sizeof(fix_text), "%s", fix);

    make_one_field(detail_text);
    make_one_field(fix_text);
    dprintf(CIS_PROBE_FD, "%s\t%s\t%s\t%s\n", check, status, detail_text,
            fix_text);
}

/* The module words the cause and the fix of each fallback; that beats an
 * error, and an error a warning. */
CIS_PRINTF(6, 0)
static ucs_log_func_rc_t keep_message(const char *file, unsigned line,
                                      const char *function,
                                      ucs_log_level_t level,
                                      const ucs_log_component_config_t *config,
                                      const char *format, va_list arguments)
{
    char text[CIS_PROBE_TEXT_MAX];
    va_list copy;
    int weight;

    va_copy(copy, arguments);
    vsnprintf(text, sizeof(text), format, copy);
    va_end(copy);

    weight = strstr(text, "cuda_safe: falling back") ? 3
             : (level <= UCS_LOG_LEVEL_ERROR) ? 2
                                              : level == UCS_LOG_LEVEL_WARN;

    pthread_mutex_lock(&message_lock);
    if (weight > message_weight) {
        message_weight = weight;
        memcpy(message, text, sizeof(message));
    }
    pthread_mutex_unlock(&message_lock);
    return UCS_LOG_FUNC_RC_CONTINUE;
}

void cis_probe_watch_log(void)
{
    ucs_log_push_handler(keep_message);
}

void cis_probe_take_message(char text[CIS_PROBE_TEXT_MAX])
{
    pthread_mutex_lock(&message_lock);
    memcpy(text, message, sizeof(message));
    message[0]     = '\0';
    message_weight = 0;
    pthread_mutex_unlock(&message_lock);
}

char *cis_probe_setting(const char *name)
{
    char *value = cis_setting_read(name);

    return (value != NULL) ? value : cis_format("%s", "");
}
