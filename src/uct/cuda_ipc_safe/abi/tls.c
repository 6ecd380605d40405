/* SPDX-License-Identifier: BSD-3-Clause
 * Lets cuda_safe follow stock's names in UCP's list of transports. */
#include "tls.h"
#include "adapter.h"
#include "run.h"
#include "setting.h"

#include <pthread.h>

typedef struct {
    ucs_list_link_t link;
    ucs_config_allow_list_t *list; /* Inside a ucp_config_t. */
    const void *arg;
    char *text; /* What it was parsed from; NULL once it has been looked at. */

    /* Another thread may be reading the list when it is rewritten, so its old
     * names last as long as it does. */
    ucs_config_allow_list_t old;
} watched_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static UCS_LIST_HEAD(watched_lists);

/* Written once, before the parser is ours. */
static int (*ucp_read)(const char *text, void *list, const void *arg);
static void (*ucp_release)(void *list, const void *arg);
static bool site_denies_stock;
static char *site_list, *completed_site_list;

/* We cannot work without cuda_copy. */
static bool denies_cuda(const char *names)
{
    return cis_setting_lists(names, "cuda") ||
           cis_setting_lists(names, "cuda_copy");
}

/* A program that denies stock wants no IPC. Whoever does so from outside the
 * program means stock alone. */
static bool denies_ipc(const char *names)
{
    return cis_setting_lists(names, "cuda_ipc") &&
           cis_run_asks(CIS_RUN_REPLACE) && !site_denies_stock;
}

static bool allowance_covers_us(const char *names)
{
    return getenv(CIS_RUN_VARIABLE) != NULL &&
           (cis_setting_lists(names, "cuda") ||
            cis_setting_lists(names, "cuda_ipc"));
}

/* Under a module file, UCX_TLS or a ucx.conf may keep IPC off in silence. */
static bool is_site_policy(const char *text)
{
    return cis_run_asks(CIS_RUN_SITE) && !cis_run_asks(CIS_RUN_REQUIRE) &&
           site_list != NULL && strcmp(text, site_list) == 0;
}

/* For a list that uses GPU memory and leaves IPC out without naming us. */
static const char *remedy_for(const char *text)
{
    if (getenv(CIS_RUN_VARIABLE) == NULL || is_site_policy(text) ||
        cis_setting_lists(text + (text[0] == '^'), "cuda_safe")) {
        return NULL;
    }

    if (text[0] == '^') {
        return (denies_ipc(text + 1) && !denies_cuda(text + 1))
                   ? CIS_DENIAL_REMEDY
                   : NULL;
    }

    return (cis_setting_lists(text, "cuda_copy") && !allowance_covers_us(text))
               ? CIS_OMISSION_REMEDY
               : NULL;
}

/* The doctor ends the program before a domain opens. The last list counts. */
static void tell_doctor(const char *text)
{
    if (secure_getenv(CIS_REPORT_VARIABLE) != NULL) {
        setenv(CIS_EXCLUSION_VARIABLE, remedy_for(text) ? text : "", 1);
    }
}

static int read_list(const char *text, void *list, const void *arg)
{
    watched_t *watched;

    if (completed_site_list != NULL && strcmp(text, site_list) == 0) {
        text = completed_site_list;
    }

    if (!ucp_read(text, list, arg)) {
        return 0;
    }

    tell_doctor(text);
    watched = malloc(sizeof(*watched));
    if (watched != NULL) {
        *watched = (watched_t){.list     = list,
                               .arg      = arg,
                               .text     = strdup(text),
                               .old.mode = UCS_CONFIG_ALLOW_LIST_ALLOW_ALL};
        pthread_mutex_lock(&lock);
        ucs_list_add_tail(&watched_lists, &watched->link);
        pthread_mutex_unlock(&lock);
    }
    return 1;
}

static void release_list(void *list, const void *arg)
{
    watched_t *watched, *next;

    pthread_mutex_lock(&lock);
    ucs_list_for_each_safe (watched, next, &watched_lists, link) {
        if (watched->list == list) {
            ucs_list_del(&watched->link);
            ucp_release(&watched->old, arg);
            free(watched->text);
            free(watched);
        }
    }
    pthread_mutex_unlock(&lock);
    ucp_release(list, arg);
}

/* The wrapper cannot tell which ucx.conf applies, so we do for a list from one
 * what it does for a list in the environment. */
static void adopt_site_list(void)
{
    const char *list = site_list;

    if (cis_run_asks(CIS_RUN_SITE)) {
        return;
    }

    site_denies_stock =
        list[0] == '^' && cis_setting_lists(list + 1, "cuda_ipc");
    if (list[0] == '^') {
        if (denies_cuda(list + 1) || cis_setting_lists(list + 1, "cuda_safe")) {
            cis_run_stay_out("the UCX_TLS of a ucx.conf turns it off");
        }
    } else if (!cis_setting_lists(list, "all") &&
               !cis_setting_lists(list, "cuda") &&
               asprintf(&completed_site_list, "%s,cuda_copy,cuda_ipc", list) <
                   0) {
        completed_site_list = NULL;
    }
}

void cis_tls_watch(void)
{
    ucs_config_global_list_entry_t *table;

    if (getenv(CIS_RUN_VARIABLE) != NULL &&
        (getenv("UCX_TLS") == NULL || cis_run_asks(CIS_RUN_SITE))) {
        site_list = cis_setting_read("TLS");
    }
    if (site_list != NULL) {
        adopt_site_list();
    }

    ucs_list_for_each (table, CIS_ABI_IMPORTED(ucs_config_global_list), list) {
        if (strcmp(table->name, "UCP context") != 0) {
            continue;
        }

        for (ucs_config_field_t *entry = table->table; entry->name != NULL;
             entry                     = cis_abi_next_setting(entry)) {
            if (strcmp(entry->name, "TLS") == 0) {
                ucp_read              = entry->parser.read;
                ucp_release           = entry->parser.release;
                entry->parser.release = release_list;
                entry->parser.read    = read_list;
            } else if (strcmp(entry->name, "RNDV_FRAG_ALLOC_COUNT") == 0 &&
                       strcmp(entry->dfl_value, "host:128,cuda:128") == 0) {
                /* UCP's staging pool would take 512 MiB of the GPU at once,
                 * and a transfer hangs if that fails. It still grows. */
                entry->dfl_value = "host:128,cuda:4";
            }
        }
    }
}

static bool covers_us(const char *text)
{
    return (text[0] == '^') ? (denies_cuda(text + 1) || denies_ipc(text + 1))
                            : allowance_covers_us(text);
}

static void rewrite(watched_t *watched)
{
    ucs_config_allow_list_t *list = watched->list, fresh;
    const char *remedy            = remedy_for(watched->text);
    char *text                    = NULL, why[256];

    if (remedy != NULL) {
        snprintf(why, sizeof(why), "the program sets TLS=%.100s; %s",
                 watched->text, remedy);
        cis_run_stay_out(why);
    }

    /* Every name keeps its place, for a thread that reads the old count. */
    if (list->mode != UCS_CONFIG_ALLOW_LIST_ALLOW_ALL &&
        covers_us(watched->text) &&
        asprintf(&text, "%s,cuda_safe", watched->text) < 0) {
        text = NULL;
    }

    if (text != NULL && ucp_read(text, &fresh, watched->arg)) {
        watched->old = *list;
        __atomic_store_n(&list->array.names, fresh.array.names,
                         __ATOMIC_RELEASE);
        __atomic_store_n(&list->array.count, fresh.array.count,
                         __ATOMIC_RELEASE);
    }

    free(text);
    free(watched->text);
    watched->text = NULL;
}

void cis_tls_rewrite(void)
{
    watched_t *watched;

    pthread_mutex_lock(&lock);
    ucs_list_for_each (watched, &watched_lists, link) {
        if (watched->text != NULL) {
            rewrite(watched);
        }
    }
    pthread_mutex_unlock(&lock);
}
