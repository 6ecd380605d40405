/* SPDX-License-Identifier: BSD-3-Clause
 * The table of validity words.
 */

#include "words.h"

#include "base/fork.h"
#include "base/process.h"
#include "door.h"

#include <ucs/sys/math.h>

#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#define CIS_WORDS_NAME "cuda_ipc_safe"

/* A word is taken again only after so many others. Invalidating a registration
 * also ends the keys of those that had its word before. */
#define CIS_WORD_REST 4096

/* Under the lock. Index 0 is never used. A word
 * keeps its use, since the two kinds are read differently. */
static struct {
    cis_words_t *words;
    int fd;
    bool is_held;
    uint32_t highest;
    uint32_t capacity;
    struct {
        uint32_t first, last, count;
        uint32_t made; /* Neither use may take all words from the other. */
    } free[2];
    uint64_t latest;
} table = {.fd = -1};

static uint32_t next_free[CIS_WORD_COUNT];

/* The file may be shorter than a table. Reading past its end would raise
 * SIGBUS, so zeros lie there. */
static cis_words_t *map(int fd, size_t size, int protection)
{
    void *words = mmap(NULL, sizeof(cis_words_t), PROT_READ,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (words == MAP_FAILED) {
        return NULL;
    }

    if (mmap(words, ucs_min(size, sizeof(cis_words_t)), protection,
             MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
        cis_words_unmap(words);
        return NULL;
    }

    return words;
}

void cis_words_unmap(const cis_words_t *words)
{
    if (words != NULL) {
        munmap((void *)words, sizeof(*words));
    }
}

const cis_words_t *cis_words_map(int fd, const cis_id_t *process)
{
    int seals = fcntl(fd, F_GET_SEALS);
    const cis_words_t *words;
    struct stat info;

    if ((seals < 0) || !(seals & F_SEAL_SHRINK) || (fstat(fd, &info) != 0)) {
        return NULL;
    }

    words = map(fd, info.st_size, PROT_READ);
    if ((words != NULL) && !cis_id_equal(&words->process, process)) {
        cis_words_unmap(words);
        return NULL;
    }

    return words;
}

const cis_words_t *cis_words_open(const cis_owner_t *owner)
{
    static const char expected[] = "/memfd:" CIS_WORDS_NAME;
    char path[64], target[sizeof(expected) - 1];
    const cis_words_t *words;
    int fd;

    snprintf(path, sizeof(path), "/proc/%d/fd/%d",
             (int)cis_door_pid(&owner->process), owner->words);

    /* The numbers may be another process's by now, and opening a device or a
     * pipe has effects. */
    if ((readlink(path, target, sizeof(target)) != (ssize_t)sizeof(target)) ||
        (memcmp(target, expected, sizeof(target)) != 0)) {
        return NULL;
    }

    fd    = CIS_FD_FROM(open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK));
    words = (fd < 0) ? NULL : cis_words_map(fd, &owner->process);
    cis_fd_close(&fd);
    return words;
}

static bool create(void)
{
    pthread_mutexattr_t attributes;
    struct rlimit limit = {0};
    size_t size;

    /* Growing a file past this limit would raise SIGXFSZ. */
    getrlimit(RLIMIT_FSIZE, &limit);
    size = ucs_min(limit.rlim_cur, sizeof(cis_words_t));
    if (size <= offsetof(cis_words_t, word[2])) {
        return false;
    }

    table.capacity = (size - offsetof(cis_words_t, word)) / sizeof(uint64_t);
    table.fd       = CIS_FD_FROM(
        memfd_create(CIS_WORDS_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if ((table.fd >= 0) && (ftruncate(table.fd, (off_t)size) == 0) &&
        (fcntl(table.fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0)) {
        table.words = map(table.fd, size, PROT_READ | PROT_WRITE);
    }

    if (table.words == NULL) {
        cis_fd_close(&table.fd);
        return false;
    }

    /* Where robust mutexes are missing, as under an emulator, the mutex stays
     * a plain one, and only the hang-up tells of a death. */
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&table.words->life, &attributes);
    pthread_mutexattr_destroy(&attributes);
    table.words->process = cis_process.id;
    return true;
}

static void store(uint64_t id, uint64_t value)
{
    __atomic_store_n(&table.words->word[id % CIS_WORD_COUNT], value,
                     __ATOMIC_SEQ_CST);
}

void cis_word_set(uint64_t id, cis_word_state_t state)
{
    store(id, id - (id % CIS_WORD_COUNT) + state);
}

uint64_t cis_word_take(cis_word_use_t use)
{
    uint32_t index = table.free[use].first;
    bool is_full;

    if ((table.words == NULL) && !create()) {
        return 0;
    }

    is_full = ((table.highest + 1) == table.capacity) ||
              (table.free[use].made == (table.capacity - (table.capacity / 8)));
    if (table.free[use].count >
        (is_full ? 0 : ucs_min(CIS_WORD_REST, table.capacity / 4))) {
        table.free[use].first = next_free[index];
        --table.free[use].count;
    } else if (!is_full) {
        index = ++table.highest;
        ++table.free[use].made;
    } else {
        return 0;
    }

    table.latest = (table.latest | (CIS_WORD_COUNT - 1)) + 1 + index;
    if (use == CIS_WORD_FOR_REGION) {
        cis_word_set(table.latest, CIS_WORD_VALID);
    }

    return table.latest;
}

void cis_word_give_back(uint64_t id, cis_word_use_t use)
{
    if (use == CIS_WORD_FOR_REGION) {
        store(id, 0);
    }

    *((table.free[use].count++ == 0) ? &table.free[use].first
                                     : &next_free[table.free[use].last]) =
        id % CIS_WORD_COUNT;
    table.free[use].last = id % CIS_WORD_COUNT;
}

const cis_words_t *cis_words_own(void)
{
    return table.words;
}

uint64_t cis_words_latest(void)
{
    return table.latest;
}

int cis_words_fd(void)
{
    return table.fd;
}

void cis_words_hold(void)
{
    if ((table.words != NULL) && !table.is_held) {
        table.is_held = pthread_mutex_trylock(&table.words->life) == 0;
    }
}

bool cis_words_are_held(void)
{
    return table.is_held;
}

void cis_words_destroy(void)
{
    cis_words_unmap(table.words);
    cis_fd_close(&table.fd);
    table = (__typeof__(table)){.fd = -1, .latest = table.latest};
}
