/* SPDX-License-Identifier: BSD-3-Clause
 * Runs a job and judges what its ranks did.
 *
 * The test process writes its findings to the job's "verdict" file and reads
 * them back, so that a rank of a later job can replay them. */

#include "job.h"

#include "board.h"
#include "process.h"
#include "sim.h"
#include "ucp.h"

#include <algorithm>
#include <cstring>
#include <dlfcn.h>
#include <filesystem>
#include <sys/wait.h>
#include <ucp/api/ucp.h>

namespace cis_test
{
namespace
{

namespace fs = std::filesystem;

std::string test_dir;
int jobs_in_test = 0;

std::string make_test_dir()
{
    /* contrib/sim removes its world even if this process is killed. */
    const char *world = getenv("CUDASIM_WORLD");
    std::string path =
        ((world != nullptr) ? fs::path(world) : fs::temp_directory_path()) /
        "cis-test-XXXXXX";

    if (mkdtemp(path.data()) == nullptr) {
        throw Error("cannot make " + path + ": " + strerror(errno));
    }

    return path;
}

std::string library_of(const void *symbol)
{
    Dl_info info = {};

    return ((symbol != nullptr) && (dladdr(symbol, &info) != 0))
               ? info.dli_fname
               : "";
}

/* Another program can load an instrumented module only behind the runtime. */
void preload_sanitizer(Options::Values &options)
{
    for (const char *symbol : {"__asan_init", "__tsan_init"}) {
        const std::string runtime = library_of(dlsym(RTLD_DEFAULT, symbol));
        const char *inherited     = getenv("LD_PRELOAD");

        if (contains(runtime, ".so")) {
            options.env.emplace("LD_PRELOAD", inherited ? inherited : "");
            options.env["LD_PRELOAD"] =
                runtime + ":" + options.env["LD_PRELOAD"].value_or("");
            options.env["LSAN_OPTIONS"] = "detect_leaks=0";
        }
    }
}

bool contains_any(const std::string &line,
                  const std::vector<std::string> &parts)
{
    return std::any_of(parts.begin(), parts.end(),
                       [&](const auto &part) { return contains(line, part); });
}

bool has_kind(const std::vector<Record> &records, Record::Kind kind)
{
    return std::any_of(records.begin(), records.end(),
                       [&](const Record &one) { return one.kind == kind; });
}

/* Of the library, which may be older than the headers were. */
bool is_verbose()
{
    return getenv("CIS_TEST_VERBOSE") != nullptr;
}

void show_output(int rank, const std::string &output)
{
    constexpr size_t at_each_end         = 50;
    const std::vector<std::string> lines = split(output);

    for (size_t i = 0; i < lines.size(); ++i) {
        if (is_verbose() || (i < at_each_end) ||
            (lines.size() - i <= at_each_end)) {
            printf("[ rank %-3d ] %s\n", rank, lines[i].c_str());
        } else if (i == at_each_end) {
            printf("[ rank %-3d ] ... CIS_TEST_VERBOSE=1 shows all\n", rank);
        }
    }
}

void report_skip(const std::string &reason)
{
    GTEST_SKIP() << reason;
}

} // namespace

void end_test()
{
    std::error_code ignored;

    if (!test_dir.empty()) {
        fs::remove_all(test_dir, ignored);
    }

    test_dir.clear();
    jobs_in_test = 0;
}

Job::Job() : m_index(jobs_in_test++)
{
    const bool is_rank = Identity::self().rank >= 0;

    if (test_dir.empty()) {
        test_dir = is_rank ? Identity::self().test_dir : make_test_dir();
    }

    m_dir = test_dir + "/" + std::to_string(m_index);
    if (!is_rank) {
        fs::create_directories(m_dir + "/world");
    }

    env("UCX_TLS",
        std::string("self,posix,sysv,cuda_copy,") + transport_name());
    env("UCX_NET_DEVICES", "lo");
    /* conda-forge's UCX prints no backtrace of a rank that hangs or crashes. A
     * sanitizer reports a crash better itself. */
    if (getenv("UCX_HANDLE_ERRORS") == nullptr) {
        env("UCX_HANDLE_ERRORS", "bt");
    }

    if (has_sanitizer()) {
        env("UCX_ERROR_SIGNALS", "ILL");
    }

    env("CUDASIM_WORLD", m_dir + "/world");
    unset_env(
        "CUDASIM_MISUSE_LOG"); /* the job judges misuse, not contrib/sim */
    env("CUDASIM_CALLER", is_stock() ? "libuct_cuda.so" : "libuct_cudaipcsafe");
    /* Otherwise UCM spins for 50 ms at each hook, 0.4 s before main(). */
    if (ucx_minor() >= 21) {
        env("UCX_MEM_BISTRO_GRACE_DURATION", "0");
    }

    if (is_stock()) {
        setting("ENABLE_GET_ZCOPY", "on");
        env("UCX_WARN_UNUSED_ENV_VARS", "n");
    }
}

Options &Job::rank(int id)
{
    m_options.resize(std::max<size_t>(m_options.size(), id + 1));
    return m_options[id];
}

Options &Job::add(Body body)
{
    m_members.push_back({std::move(body), {}});
    return rank(int(m_members.size()) - 1);
}

void Job::add(int count, const Body &body)
{
    for (int i = 0; i < count; ++i) {
        add(body);
    }
}

Options &Job::add_command(std::vector<std::string> argv)
{
    m_members.push_back({{}, std::move(argv)});
    return rank(int(m_members.size()) - 1);
}

Job &Job::time_limit(double seconds)
{
    m_time_limit = seconds;
    return *this;
}

Options::Values Job::options_of(int rank) const
{
    Values merged = m_options[rank].values;

    merged.env.insert(values.env.begin(), values.env.end());
    merged.device = merged.device.value_or(values.device.value_or(0));
    merged.namespaces |= values.namespaces;
    merged.leftovers |= values.leftovers;
    merged.needs_sim |= values.needs_sim;
    merged.allowed_logs.insert(merged.allowed_logs.end(),
                               values.allowed_logs.begin(),
                               values.allowed_logs.end());
    merged.allowed_misuse.insert(merged.allowed_misuse.end(),
                                 values.allowed_misuse.begin(),
                                 values.allowed_misuse.end());
    return merged;
}

void Job::execute()
{
    const std::string path = m_dir + "/verdict";
    const int size         = int(m_members.size());
    const Board board(m_dir, size);
    std::vector<int> statuses;

    try {
        for (int rank = 0; rank < size; ++rank) {
            if (options_of(rank).needs_sim) {
                cis_test::sim();
            }
        }

        for (int rank = 0; rank < size; ++rank) {
            const Member &member = m_members[rank];
            Values options       = options_of(rank);

            if (member.body) {
                Identity{m_index, rank, test_dir}.export_to(options);
            } else {
                preload_sanitizer(options);
            }

            board.slot(rank).pid =
                spawn(member.body ? rank_command() : member.command, options,
                      rank_file(m_dir, rank, "output"));
        }
    } catch (const Skip &skip) {
        supervise(board, 0, statuses);
        append_record(path, {Record::SKIPPED, "", skip.what()});
        return;
    }

    if (!supervise(board, m_time_limit, statuses)) {
        append_record(path, {Record::FAILURE, "", "the job timed out"});
    }

    for (int rank = 0; rank < size; ++rank) {
        judge(rank, statuses[rank], board.slot(rank).killed);
    }

    judge_misuse();
}

void Job::judge(int rank, int wait_status, bool killed) const
{
    const std::vector<Record> records =
        read_records(rank_file(m_dir, rank, "records"));
    const std::vector<std::string> allowed = options_of(rank).allowed_logs;
    const auto add = [&](Record::Kind kind, const std::string &where,
                         const std::string &text) {
        append_record(
            m_dir + "/verdict",
            {kind, where, "rank " + std::to_string(rank) + ": " + text});
    };

    for (const Record &record : records) {
        if ((record.kind != Record::RESULT) && (record.kind != Record::DONE)) {
            add(record.kind, record.where, record.text);
        }
    }

    if (m_members[rank].body && !killed && !has_kind(records, Record::DONE)) {
        add(Record::FAILURE, "", "did not reach the end of its body");
    }

    if (WIFSIGNALED(wait_status)) {
        if (!killed || (WTERMSIG(wait_status) != SIGKILL)) {
            add(Record::FAILURE, "",
                std::string("died: ") + strsignal(WTERMSIG(wait_status)));
        }
    } else if (WEXITSTATUS(wait_status) != 0) {
        add(Record::FAILURE, "",
            "exited with " + std::to_string(WEXITSTATUS(wait_status)));
    }

    for (const std::string &line : split(output(rank))) {
        if (contains_any(line, {"Sanitizer: ", ": runtime error: "}) ||
            (contains_any(line,
                          {" UCX  WARN ", " UCX  ERROR ", " UCX  FATAL "}) &&
             !contains_any(line, allowed))) {
            add(Record::FAILURE, "", "printed " + line);
        }
    }
}

void Job::judge_misuse() const
{
    for (const std::string &line : split(read_file(m_dir + "/world/misuse"))) {
        bool allowed = false;

        for (int rank = 0; rank < int(m_members.size()); ++rank) {
            allowed |= contains_any(line, options_of(rank).allowed_misuse);
        }

        if (!allowed) {
            append_record(m_dir + "/verdict",
                          {Record::FAILURE, "", "driver misuse: " + line});
        }
    }
}

/* Only the causes: failures if any, else a skip, else who was left waiting. */
std::vector<Record> Job::verdict() const
{
    std::vector<Record> causes;

    /* A rank that left in mid-body for this reason makes its peers fail. */
    for (const Record &record : read_records(m_dir + "/verdict")) {
        if ((record.kind == Record::SKIPPED) && contains(record.text, NO_SIM)) {
            return {record};
        }
    }

    for (const Record::Kind kind :
         {Record::FAILURE, Record::SKIPPED, Record::ABANDONED}) {
        for (const Record &record : read_records(m_dir + "/verdict")) {
            if (record.kind == kind) {
                causes.push_back(record);
            }
        }

        if (!causes.empty()) {
            break;
        }
    }

    return causes;
}

std::vector<std::string> Job::run_for_failures()
{
    const Identity &self = Identity::self();
    std::vector<std::string> failures;

    if (self.rank < 0) {
        execute();
    } else if (self.job == m_index) {
        run_rank(m_dir, int(m_members.size()), options_of(self.rank),
                 m_members[self.rank].body);
    }

    for (const Record &record : verdict()) {
        if (record.kind == Record::SKIPPED) {
            report_skip(record.text);
            break;
        }

        failures.push_back(record.where + record.text);
    }

    return failures;
}

bool Job::run()
{
    constexpr size_t max_shown              = 20;
    const std::vector<std::string> failures = run_for_failures();
    const bool in_test_process              = Identity::self().rank < 0;

    if (in_test_process && (!failures.empty() || is_verbose())) {
        for (int rank = 0; rank < int(m_members.size()); ++rank) {
            show_output(rank, output(rank));
        }
    }

    for (size_t i = 0; i < std::min(failures.size(), max_shown); ++i) {
        ADD_FAILURE_AT(nullptr, -1) << failures[i];
    }

    return verdict().empty();
}

bool Job::run(int count, const Body &body)
{
    add(count, body);
    return run();
}

std::string Job::output(int rank) const
{
    return read_file(rank_file(m_dir, rank, "output"));
}

uint64_t Job::result(int rank, const std::string &name) const
{
    const std::vector<Record> records =
        read_records(rank_file(m_dir, rank, "records"));

    for (auto record = records.rbegin(); record != records.rend(); ++record) {
        if ((record->kind == Record::RESULT) && (record->where == name)) {
            return std::stoull(record->text);
        }
    }

    throw Error("rank " + std::to_string(rank) + " did not publish " + name);
}

std::string Job::hazards() const
{
    return read_file(m_dir + "/world/hazards");
}

uint64_t test_seed()
{
    return number_from_env("CIS_TEST_SEED", 1);
}

std::string ucx_program(const std::string &name)
{
    fs::path dir = library_of(dlsym(RTLD_NEXT, "ucp_get_version"));

    while (dir.has_relative_path()) {
        dir = dir.parent_path();
        if (fs::exists(dir / "bin" / name)) {
            return dir / "bin" / name;
        }
    }

    return name;
}

} // namespace cis_test
