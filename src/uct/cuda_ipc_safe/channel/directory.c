/* SPDX-License-Identifier: BSD-3-Clause
 * The channel's sockets in CHANNEL_DIR.
 */
#include "directory.h"
#include "base/fork.h"
#include "base/process.h"

#include <ucs/debug/log_def.h>

#include <dirent.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* A name is the prefix and 16 digits of the process's id. It names the node,
 * since a socket on a shared file system refuses callers from any other. */
#define CIS_PREFIX_FMT  "cuda_safe-%08" PRIx32 "-"
#define CIS_NAME_LENGTH 35

/* Appended until it listens: it would refuse callers, and be taken for dead. */
#define CIS_UNREADY "~"

/* Seconds after which such a one's process must have died. */
#define CIS_UNREADY_TIME 60

#define CIS_MAX_DIRECTORY (CIS_SOCKET_PATH_SIZE - CIS_NAME_LENGTH - 3)

#define CIS_SETTING "cuda_safe: UCX_CUDA_IPC_SAFE_CHANNEL_DIR"

static char directory[CIS_MAX_DIRECTORY + 1]; /* Empty for none. */
static uint32_t digest;
static char own_path[CIS_SOCKET_PATH_SIZE];

/* Whoever can replace a socket, or a directory above it, can take the channel
 * away. path is resolved, and is cut down to the one at fault. */
static const char *fault_of(char *path)
{
    for (;; dirname(path)) {
        struct stat info;

        if ((stat(path, &info) != 0) || !S_ISDIR(info.st_mode)) {
            return "is not a directory";
        }

        if ((info.st_uid != 0) && (info.st_uid != geteuid())) {
            return "belongs to another user";
        }

        if ((info.st_mode & (S_IWGRP | S_IWOTH)) && !(info.st_mode & S_ISVTX)) {
            return "can be changed by other users; give it mode 700 or 1777";
        }

        if (strcmp(path, "/") == 0) {
            return NULL;
        }
    }
}

void cis_directory_use(const char *path)
{
    char resolved[PATH_MAX];
    const char *fault;
    struct stat info;
    size_t length;

    directory[0] = '\0';
    digest       = 0;
    if (path[0] == '\0') {
        return;
    }

    if (realpath(path, resolved) == NULL) {
        ucs_warn(CIS_SETTING " is not used: %s: %m", path);
        return;
    }

    length = strlen(resolved);
    if (length > CIS_MAX_DIRECTORY) {
        ucs_warn(CIS_SETTING " is not used: %s is too long for a socket's "
                             "name; the limit is %d characters",
                 resolved, CIS_MAX_DIRECTORY);
        return;
    }

    memcpy(directory, resolved, length + 1);
    fault =
        (access(resolved, W_OK) == 0) ? fault_of(resolved) : "is not writable";
    if (fault != NULL) {
        ucs_warn(CIS_SETTING " is not used: %s %s", resolved, fault);
        directory[0] = '\0';
    } else if (stat(directory, &info) == 0) {
        /* Each container may have it at another path. The roots of all tmpfs
         * mounts have one inode number. */
        digest = (uint32_t)cis_mix(cis_mix(0, info.st_dev), info.st_ino) | 1;
    }
}

uint32_t cis_directory_digest(void)
{
    return digest;
}

static void path_of(const cis_id_t *process, const char *suffix,
                    char path[CIS_SOCKET_PATH_SIZE])
{
    snprintf(path, CIS_SOCKET_PATH_SIZE,
             "%s/" CIS_PREFIX_FMT "%016" PRIx64 "%.1s", directory,
             (uint32_t)cis_process.node, process->word[0], suffix);
}

/* A file that is not our user's socket is none of our business. */
static cis_connect_t connect_or_remove(const char *path, bool may_remove,
                                       int *fd_p)
{
    cis_connect_t result;
    struct stat info;

    if ((lstat(path, &info) != 0) || !S_ISSOCK(info.st_mode)) {
        return CIS_CONNECT_ABSENT;
    }

    if (info.st_uid != geteuid()) {
        return CIS_CONNECT_FOREIGN;
    }

    result = cis_socket_connect_to(path, fd_p);
    if ((result == CIS_CONNECT_ABSENT) &&
        (may_remove || (time(NULL) > (info.st_mtime + CIS_UNREADY_TIME)))) {
        unlink(path);
    }

    return (result == CIS_CONNECT_ABSENT) ? CIS_CONNECT_DEAD : result;
}

cis_connect_t cis_directory_connect(const cis_id_t *process, int *fd_p)
{
    char path[CIS_SOCKET_PATH_SIZE];

    if (directory[0] == '\0') {
        return CIS_CONNECT_ABSENT;
    }

    path_of(process, "", path);
    return connect_or_remove(path, true, fd_p);
}

static void remove_dead_sockets(void)
{
    DIR *listing = opendir(directory);
    char prefix[CIS_NAME_LENGTH], path[PATH_MAX];
    int length = snprintf(prefix, sizeof(prefix), CIS_PREFIX_FMT,
                          (uint32_t)cis_process.node);
    const struct dirent *entry;

    while ((listing != NULL) && ((entry = readdir(listing)) != NULL)) {
        size_t name_length = strlen(entry->d_name);
        int fd             = -1;

        if ((strncmp(entry->d_name, prefix, length) == 0) &&
            (name_length <= (CIS_NAME_LENGTH + 1))) {
            snprintf(path, sizeof(path), "%s/%s", directory, entry->d_name);
            connect_or_remove(path, name_length == CIS_NAME_LENGTH, &fd);
            cis_fd_close(&fd);
        }
    }

    if (listing != NULL) {
        closedir(listing);
    }
}

int cis_directory_listen(void)
{
    char unready[CIS_SOCKET_PATH_SIZE];
    int fd;

    if (directory[0] == '\0') {
        return -1;
    }

    remove_dead_sockets();
    path_of(&cis_process.id, CIS_UNREADY, unready);
    path_of(&cis_process.id, "", own_path);
    fd = cis_socket_listen_on(unready);
    if ((fd < 0) || (rename(unready, own_path) != 0)) {
        ucs_warn(CIS_SETTING " is not used: no socket can be made in %s: %m",
                 directory);
        cis_fd_close(&fd);
        unlink(unready);
    }

    return fd;
}

__attribute__((destructor)) void cis_directory_leave(void)
{
    if ((own_path[0] != '\0') && !cis_is_forked()) {
        unlink(own_path);
        own_path[0] = '\0';
    }
}
