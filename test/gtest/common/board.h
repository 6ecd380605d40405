/* SPDX-License-Identifier: BSD-3-Clause
 * Internal: what the test process and its ranks share.
 *
 * It is all in files of one directory. So it works across namespaces, outlives
 * a rank that crashes, and costs a rank no descriptor or thread that a leak
 * test would have to allow for. */

#ifndef CIS_TEST_BOARD_H
#define CIS_TEST_BOARD_H

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

namespace cis_test
{

/* One rank's state. All accesses are sequentially consistent. */
struct Slot {
    std::atomic<int> pid;           /* as the test process sees it */
    std::atomic<int> signal;        /* asked for by a rank; 0 once sent */
    std::atomic<unsigned> barriers; /* how many it has entered */
    std::atomic<bool> stopped;
    std::atomic<bool> killed;   /* on purpose */
    std::atomic<bool> finished; /* it will send nothing more */
    std::atomic<bool> reaped;
};

/* A byte stream with one writer and one reader. Neither call blocks; each
 * returns how many bytes it moved. */
class Pipe
{
public:
    size_t write(const char *bytes, size_t length);
    size_t read(char *bytes, size_t length);

    bool empty() const
    {
        return m_written == m_read;
    }

private:
    static constexpr size_t CAPACITY = 262144;

    std::atomic<size_t> m_written;
    std::atomic<size_t> m_read;
    char m_ring[CAPACITY];
};

/* A mapping of a job's slots and pipes. The first to ask creates them. */
class Board
{
public:
    Board(const std::string &dir, int size);
    ~Board();
    Board(const Board &)            = delete;
    Board &operator=(const Board &) = delete;

    Slot &slot(int rank) const;
    Pipe &pipe(int from, int to) const;

    int size() const
    {
        return m_size;
    }

private:
    int m_size;
    size_t m_length;
    void *m_memory;
};

/* One thing that a rank, or the test process, found. */
struct Record {
    enum Kind : char {
        FAILURE   = 'F',
        ABANDONED = 'A', /* a peer left early: usually a mere consequence */
        SKIPPED   = 'S',
        RESULT    = 'R', /* `where` is its name */
        DONE      = 'D'  /* the body ran to its end */
    };

    Kind kind;
    std::string where;
    std::string text;
};

/* Safe from any thread or process: a record is one appending write. */
void append_record(const std::string &path, const Record &record);
std::vector<Record> read_records(const std::string &path);

/* The path of a rank's "records" or "output". */
std::string rank_file(const std::string &dir, int rank, const char *name);

} // namespace cis_test

#endif
