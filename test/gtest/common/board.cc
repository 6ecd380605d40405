/* SPDX-License-Identifier: BSD-3-Clause
 * Shared memory and record files of a job. */

#include "board.h"

#include "base.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace cis_test
{

size_t Pipe::write(const char *bytes, size_t length)
{
    const size_t start = m_written % CAPACITY;

    length =
        std::min({length, CAPACITY - (m_written - m_read), CAPACITY - start});
    memcpy(m_ring + start, bytes, length);
    m_written += length;
    return length;
}

size_t Pipe::read(char *bytes, size_t length)
{
    const size_t start = m_read % CAPACITY;

    length = std::min({length, m_written - m_read, CAPACITY - start});
    memcpy(bytes, m_ring + start, length);
    m_read += length;
    return length;
}

Board::Board(const std::string &dir, int size)
    : m_size(size), m_length(((sizeof(Pipe) * size) + sizeof(Slot)) * size),
      m_memory(MAP_FAILED)
{
    const int fd = open((dir + "/board").c_str(), O_RDWR | O_CREAT, 0600);

    if ((fd >= 0) && (ftruncate(fd, off_t(m_length)) == 0)) {
        m_memory =
            mmap(nullptr, m_length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    }

    const int error = errno;
    if (fd >= 0) {
        close(fd);
    }

    if (m_memory == MAP_FAILED) {
        throw Error("cannot map " + dir + "/board: " + strerror(error));
    }
}

Board::~Board()
{
    munmap(m_memory, m_length);
}

Pipe &Board::pipe(int from, int to) const
{
    if ((std::min(from, to) < 0) || (std::max(from, to) >= m_size)) {
        throw Error("no such rank");
    }

    return static_cast<Pipe *>(m_memory)[(from * m_size) + to];
}

Slot &Board::slot(int rank) const
{
    if ((rank < 0) || (rank >= m_size)) {
        throw Error("no such rank");
    }

    void *slots = &pipe(m_size - 1, m_size - 1) + 1;
    return static_cast<Slot *>(slots)[rank];
}

void append_record(const std::string &path, const Record &record)
{
    const std::string bytes =
        char(record.kind) + record.where + '\0' + record.text + '\0';
    const int fd =
        open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);

    /* A failure that cannot be recorded must not pass for a success. */
    if ((fd < 0) ||
        (write(fd, bytes.data(), bytes.size()) != ssize_t(bytes.size()))) {
        fprintf(stderr, "cannot record (%s): %s\n", strerror(errno),
                record.text.c_str());
        _exit(EXIT_FAILURE);
    }

    close(fd);
}

std::vector<Record> read_records(const std::string &path)
{
    const std::vector<std::string> fields = split(read_file(path), '\0');
    std::vector<Record> records;

    for (size_t i = 0; i + 1 < fields.size(); i += 2) {
        records.push_back(
            {Record::Kind(fields[i][0]), fields[i].substr(1), fields[i + 1]});
    }

    return records;
}

std::string rank_file(const std::string &dir, int rank, const char *name)
{
    return dir + "/rank" + std::to_string(rank) + "." + name;
}

} // namespace cis_test
