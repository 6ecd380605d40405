/* SPDX-License-Identifier: BSD-3-Clause
 * Has the measuring program do a job, and reads its answer. */
#include "ask.h"

#include "../util.h"

#include <stdlib.h>
#include <string.h>

char *cis_field(const char *text, const char *name)
{
    size_t length = strlen(name);

    while (*text != '\0' && *text != '\n') {
        size_t end = strcspn(text, "\t\n");

        if (strncmp(text, name, length) == 0 && text[length] == '=') {
            return cis_format("%.*s", (int)(end - length - 1),
                              text + length + 1);
        }
        text += end + (text[end] == '\t');
    }
    return NULL;
}

const char *cis_next_line(const char *text)
{
    const char *end = strchrnul(text, '\n');

    return end + (*end != '\0');
}

double cis_number(const char *line, const char *name)
{
    char *text   = cis_field(line, name);
    double value = (text == NULL) ? 0 : strtod(text, NULL);

    free(text);
    return value;
}

char *cis_explain(const cis_child_t *child, const char *line)
{
    char *error = cis_field(line, "error");

    return error ? error
                 : cis_format("%s",
                              child->failure ? child->failure : "no answer");
}

double cis_counted(const cis_child_t *child, const char *counter)
{
    char *label = cis_format(" %s=", counter);
    double sum  = 0;

    for (const char *at = child->output; (at = strstr(at, label)) != NULL;) {
        at += strlen(label);
        sum += strtod(at, NULL);
    }
    free(label);
    return sum;
}

cis_child_t cis_ask_program(const char *program, const char *transport,
                            char *job, char *const *more, unsigned seconds)
{
    char *request = cis_format("measure %s", job);
    char *tls     = cis_format("UCX_TLS=self,sm,cuda_copy,%s", transport);
    /* UCP's estimates could otherwise send a workload another way. */
    char *settings[16] = {tls,
                          "UCX_RNDV_THRESH=0",
                          "UCX_RNDV_SCHEME=get_zcopy",
                          "UCX_CUDA_IPC_ENABLE_GET_ZCOPY=on",
                          "UCX_CUDA_IPC_SAFE_ENABLE_GET_ZCOPY=on",
                          "UCX_WARN_UNUSED_ENV_VARS=n"};
    char **end         = settings;
    cis_child_t child;

    while (*end != NULL) {
        ++end;
    }
    if (more != NULL) {
        *end++ = CIS_SETTING "REPORT=y";
        while ((*end++ = *more++) != NULL) {
        }
    }

    child = program ? cis_child_run_program(program, request, settings, seconds)
                    : cis_child_run(request, settings, seconds);
    free(tls);
    free(request);
    free(job);
    return child;
}

cis_child_t cis_ask(const char *transport, char *job, char *const *more,
                    unsigned seconds)
{
    return cis_ask_program(NULL, transport, job, more, seconds);
}

cis_machine_t cis_ask_machine(const char *verb, unsigned seconds)
{
    cis_child_t child =
        cis_ask("cuda_safe", cis_format("machine"), NULL, seconds);
    const char *line            = child.answer;
    const cis_machine_t machine = {.card       = cis_field(line, "card"),
                                   .other_card = cis_field(line, "other_card"),
                                   .link       = cis_field(line, "link"),
                                   .driver     = cis_field(line, "driver"),
                                   .cuda       = cis_field(line, "cuda"),
                                   .ucx        = cis_field(line, "ucx"),
                                   .one_card   = cis_number(line, "cards") < 2,
                                   .simulated =
                                       cis_number(line, "simulated") > 0};

    if (machine.ucx == NULL) {
        const char *error = cis_field(line, "error");

        cis_die(EXIT_FAILURE, "cannot %s: %s; `ucx-cuda-safe doctor` says more",
                verb, error ? error : cis_child_explain(&child));
    }
    cis_child_free(&child);
    return machine;
}
