/* SPDX-License-Identifier: BSD-3-Clause
 * The life of a rank's process around its body. */

#include "board.h"
#include "gpu.h"
#include "observe.h"
#include "process.h"

#include <utility>

namespace cis_test
{
namespace
{

class Recorder : public testing::EmptyTestEventListener
{
public:
    explicit Recorder(std::string path) : m_path(std::move(path))
    {
    }

    void OnTestPartResult(const testing::TestPartResult &result) override
    {
        const char *file = result.file_name();

        if (result.skipped()) {
            append_record(m_path, {Record::SKIPPED, "", result.message()});
        } else if (result.failed()) {
            append_record(m_path,
                          {Record::FAILURE,
                           std::string(file ? file : "?") + ":" +
                               std::to_string(result.line_number()) + ": ",
                           result.message()});
        }
    }

private:
    std::string m_path;
};

void expect_no_leftovers()
{
    for (const char *gauge : GAUGES) {
        EXPECT_EQ(0U, counter(gauge)) << gauge << " left after the body";
    }
}

} // namespace

void run_rank(const std::string &dir, int size, const Options::Values &options,
              const Body &body)
{
    const int id              = Identity::self().rank;
    const int device          = options.device.value_or(0);
    const std::string records = rank_file(dir, id, "records");
    Board board(dir, size);
    Rank rank(board, id, records);

    /* What a rank printed must survive its being killed. */
    setvbuf(stdout, nullptr, _IOLBF, 0);
    testing::UnitTest::GetInstance()->listeners().Append(new Recorder(records));
    LogCapture::install();

    try {
        std::optional<Context> context;

        if (device >= 0) {
            context.emplace(device);
        }

        body(rank);
        if (!options.leftovers && !is_stock()) {
            expect_no_leftovers();
        }
    } catch (const Skip &skip) {
        append_record(records, {Record::SKIPPED, "", skip.what()});
    } catch (const Abandoned &error) {
        append_record(records, {Record::ABANDONED, "", error.what()});
    } catch (const std::exception &error) {
        append_record(records, {Record::FAILURE, "", error.what()});
    }

    rank.exit();
}

} // namespace cis_test
