/* SPDX-License-Identifier: BSD-3-Clause
 * Counts the resources of this process. */

#include "observe.h"

#include <dirent.h>
#include <dlfcn.h>
#include <filesystem>
#include <malloc.h>
#include <sys/stat.h>

namespace cis_test
{

/* With a file type, only the entries that lead to such a file. */
static size_t count_entries(const char *path, mode_t type = 0)
{
    DIR *dir     = opendir(path);
    size_t count = 0;

    if (dir == nullptr) {
        throw Error(std::string("cannot list ") + path);
    }

    while (const dirent *entry = readdir(dir)) {
        struct stat info = {};

        if ((entry->d_name[0] != '.') &&
            ((type == 0) ||
             ((fstatat(dirfd(dir), entry->d_name, &info, 0) == 0) &&
              ((info.st_mode & S_IFMT) == type)))) {
            ++count;
        }
    }

    closedir(dir);
    return count;
}

size_t open_descriptors()
{
    return count_entries("/proc/self/fd") - 1; /* that of the listing */
}

size_t open_sockets()
{
    return count_entries("/proc/self/fd", S_IFSOCK);
}

size_t running_threads()
{
    return count_entries("/proc/self/task");
}

std::vector<std::string> thread_status(const std::string &text, pid_t pid)
{
    const std::string tasks = "/proc/" + std::to_string(pid) + "/task";
    std::vector<std::string> lines;

    for (const auto &task : std::filesystem::directory_iterator(tasks)) {
        const std::string status = read_file(task.path() / "status");

        if (contains(status, "Name:\tcuda_safe_")) {
            for (const std::string &line : lines_with(status, text)) {
                lines.push_back(line);
            }
        }
    }

    return lines;
}

bool threads_sleep()
{
    const std::vector<std::string> switches = thread_status("ctxt_switches");

    usleep(100000);
    return !switches.empty() &&
           (thread_status("State:\tS").size() ==
            thread_status("Name").size()) &&
           (thread_status("ctxt_switches") == switches);
}

size_t memory_mappings()
{
    return split(read_file("/proc/self/maps")).size();
}

size_t heap_in_use()
{
    static const auto sanitizer = reinterpret_cast<size_t (*)()>(
        dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes"));

    if (sanitizer != nullptr) {
        return sanitizer();
    }

#if __GLIBC_PREREQ(2, 33)
    const auto info = mallinfo2();
#else
    const auto info = mallinfo();
#endif
    return size_t(info.uordblks) + size_t(info.hblkhd);
}

} // namespace cis_test
