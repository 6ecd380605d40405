/* SPDX-License-Identifier: BSD-3-Clause
 * The page that an exporter shares with one importer.
 */
#include "page.h"
#include "base/fork.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static cis_page_t *map(int fd, int protection)
{
    void *page = mmap(NULL, sizeof(cis_page_t), protection, MAP_SHARED, fd, 0);

    return (page == MAP_FAILED) ? NULL : page;
}

cis_page_t *cis_page_create(int *fd)
{
    *fd = CIS_FD_FROM(
        memfd_create("cuda_ipc_safe", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    return ((*fd >= 0) && (ftruncate(*fd, sizeof(cis_page_t)) == 0) &&
            (fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0))
               ? map(*fd, PROT_READ | PROT_WRITE)
               : NULL;
}

/* Reading a file that is too short, now or later, would raise SIGBUS. */
const cis_page_t *cis_page_map(int fd)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat info;

    return ((seals >= 0) && (seals & F_SEAL_SHRINK) &&
            (fstat(fd, &info) == 0) &&
            (info.st_size >= (off_t)sizeof(cis_page_t)))
               ? map(fd, PROT_READ)
               : NULL;
}

void cis_page_unmap(const cis_page_t *page)
{
    if (page != NULL) {
        munmap((void *)page, sizeof(*page));
    }
}
