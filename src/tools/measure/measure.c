/* SPDX-License-Identifier: BSD-3-Clause
 * Turns a request into a job for two ranks. */
#include "measure.h"

#include "jobs.h"
#include "pair.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Without persistence mode, a GPU that no process holds restarts for each new
 * one, which takes seconds. */
static _Noreturn void idle(void)
{
    cis_pair_start_driver();
    for (;;) {
        pause();
    }
}

int cis_measure(const char *request)
{
    static const struct {
        const char *name;
        void (*body)(char **words);
        size_t least_words;
    } jobs[] = {
        {"machine", cis_job_machine, 1}, {"speed", cis_job_speed, 3},
        {"freed", cis_job_freed, 2},     {"killed", cis_job_killed, 2},
        {"stale", cis_job_stale, 2},     {"closing", cis_job_closing, 1}};
    char *copy = cis_format("%s", request), *rest = copy;
    char **words = cis_calloc(strlen(request) + 2, sizeof(*words));
    size_t count = 0, job = 0;
    int status;

    if (strcmp(request, "idle") == 0) {
        idle();
    }

    do {
        words[count++] = strsep(&rest, " ");
    } while (rest != NULL);

    while (strcmp(words[0], jobs[job].name) != 0 ||
           count < jobs[job].least_words) {
        if (++job == CIS_COUNT(jobs)) {
            cis_fail("cannot measure '%s'", request);
        }
    }

    status = cis_pair_run(jobs[job].body, words + 1);
    free(words);
    free(copy);
    return status;
}
