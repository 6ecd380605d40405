/* SPDX-License-Identifier: BSD-3-Clause
 * The figures of each peer, and the answer to `ucx-cuda-safe status`.
 */
#include "status.h"
#include "stats.h"
#include "table.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define LINE_SIZE 160

/* Under the lock. */
typedef struct cis_peer_figures {
    uint64_t id;
    uint64_t bytes[2]; /* Of the tallies that have gone. */
    int64_t mapped;
    cis_reason_t last_fallback;
    ucs_list_link_t tallies;
    ucs_list_link_t link;
} figures_t;

static cis_table_t by_id;
static UCS_LIST_HEAD(all_figures);

static figures_t *find_or_add(const cis_id_t *peer)
{
    figures_t *figures = cis_table_get(&by_id, peer->word[0]);

    if (figures != NULL) {
        return figures;
    }

    figures = calloc(1, sizeof(*figures));
    if ((figures == NULL) || !cis_table_set(&by_id, peer->word[0], figures)) {
        free(figures);
        return NULL;
    }

    figures->id = peer->word[0];
    ucs_list_head_init(&figures->tallies);
    ucs_list_add_tail(&all_figures, &figures->link);
    return figures;
}

static void free_if_unused(figures_t *figures)
{
    if ((figures->mapped > 0) || !ucs_list_is_empty(&figures->tallies)) {
        return;
    }

    cis_table_remove(&by_id, figures->id);
    ucs_list_del(&figures->link);
    free(figures);
    if (ucs_list_is_empty(&all_figures)) {
        cis_table_clear(&by_id);
    }
}

void cis_tally_attach(cis_tally_t *tally, const cis_id_t *peer)
{
    cis_lock();
    tally->figures = find_or_add(peer);
    if (tally->figures != NULL) {
        ucs_list_add_tail(&tally->figures->tallies, &tally->link);
    }
    cis_unlock();
}

void cis_tally_detach(cis_tally_t *tally)
{
    figures_t *figures = tally->figures;

    if (figures != NULL) {
        cis_lock();
        figures->bytes[false] += tally->bytes[false];
        figures->bytes[true] += tally->bytes[true];
        ucs_list_del(&tally->link);
        free_if_unused(figures);
        cis_unlock();
    }
}

void cis_status_note_fallback(const cis_id_t *peer, cis_reason_t reason)
{
    figures_t *figures;

    cis_lock();
    figures = cis_table_get(&by_id, peer->word[0]);
    if (figures != NULL) {
        figures->last_fallback = reason;
    }
    cis_unlock();
}

void cis_status_note_mapped(const cis_id_t *peer, int64_t bytes)
{
    figures_t *figures = find_or_add(peer);

    if (figures != NULL) {
        figures->mapped += bytes;
        free_if_unused(figures);
    }
}

/* A caller in another PID namespace can learn none of this by itself. */
static size_t format_self(char line[LINE_SIZE])
{
    int fd                = open("/proc/self/comm", O_RDONLY | O_CLOEXEC);
    struct stat namespace = {0};
    unsigned char name[17];
    ssize_t length = 0;
    size_t used;

    if (fd >= 0) {
        length = read(fd, name, sizeof(name));
        close(fd);
    }

    stat("/proc/self/ns/pid", &namespace);
    used = snprintf(line, LINE_SIZE, "\nself %d %ju ", (int)getpid(),
                    (uintmax_t)namespace.st_ino);
    for (ssize_t i = 0; i < length - 1; ++i) { /* Without its line break. */
        used += snprintf(line + used, LINE_SIZE - used, "%02x", name[i]);
    }
    return used;
}

static size_t format_peer(char line[LINE_SIZE], figures_t *figures)
{
    uint64_t put = figures->bytes[true], got = figures->bytes[false];
    const bool fell_back = figures->last_fallback != CIS_USABLE;
    cis_tally_t *tally;

    ucs_list_for_each (tally, &figures->tallies, link) {
        put += tally->bytes[true];
        got += tally->bytes[false];
    }

    if (((put | got) == 0) && (figures->mapped == 0) && !fell_back) {
        return 0;
    }

    return snprintf(line, LINE_SIZE,
                    "\npeer %016" PRIx64 " %" PRIu64 " %" PRIu64 " %" PRId64
                    " %s",
                    figures->id, put, got, figures->mapped,
                    fell_back ? cis_reason_name(figures->last_fallback) : "-");
}

void cis_status_send(int fd)
{
    char *text = malloc(CIS_STATUS_SIZE);
    figures_t *figures;
    size_t length;

    if (text == NULL) {
        return;
    }

    length = cis_stats_format(text, true);
    length += format_self(text + length);
    ucs_list_for_each (figures, &all_figures, link) {
        if (length + LINE_SIZE <= CIS_STATUS_SIZE) {
            length += format_peer(text + length, figures);
        }
    }

    send(fd, text, length, MSG_NOSIGNAL);
    free(text);
}
