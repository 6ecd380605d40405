/* SPDX-License-Identifier: BSD-3-Clause
 * Opens the given libuct late and privately, as Python and Open MPI do, and
 * prints its components. Threads ask at once, and must all see the same. */
#include <uct/api/uct.h>

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

enum {
    THREADS = 4
};

#define CALL(name, ...) ((__typeof__(&(name)))dlsym(libuct, #name))(__VA_ARGS__)

typedef struct {
    pthread_t thread;
    uct_component_h *components;
    unsigned count;
} asker_t;

static void *libuct;

static void *ask(void *argument)
{
    asker_t *asker = argument;

    CALL(uct_query_components, &asker->components, &asker->count);
    return NULL;
}

int main(int argc, char **argv)
{
    asker_t askers[THREADS] = {0};

    libuct = (argc < 2) ? NULL
                        : dlopen(argv[1], RTLD_NOW | ((argc > 2) ? RTLD_DEEPBIND
                                                                 : RTLD_LOCAL));
    if (libuct == NULL) {
        fprintf(stderr, "usage: late_load LIBUCT [--deepbind] (%s)\n",
                dlerror());
        return 2;
    }

    for (int i = 0; i < THREADS; ++i) {
        pthread_create(&askers[i].thread, NULL, ask, &askers[i]);
    }
    for (int i = 0; i < THREADS; ++i) {
        pthread_join(askers[i].thread, NULL);
        if (askers[i].count != askers[0].count) {
            return 1;
        }
    }

    for (unsigned i = 0; i < askers[0].count; ++i) {
        uct_component_attr_t attr = {.field_mask =
                                         UCT_COMPONENT_ATTR_FIELD_NAME};

        CALL(uct_component_query, askers[0].components[i], &attr);
        puts(attr.name);
    }
    return 0;
}
