/* SPDX-License-Identifier: BSD-3-Clause
 * What a user sees: ucx_info, messages about settings, and the report line. */

#include "common/fixture.h"

#include <cstdlib>

using namespace cis_test;

namespace
{

class UserView : public testing::Test
{
protected:
    void SetUp() override
    {
        SKIP_ON_STOCK();
    }
};

/* Without -t, ucx_info would open tcp on every interface. */
std::vector<std::string> list_devices(const char *transport = "cuda_safe")
{
    return {ucx_program("ucx_info"), "-d", "-t", transport};
}

/* Keeps the shim that loads the module before UCX 1.22. */
void hide_driver(Options &options)
{
    const char *preload = getenv("LD_PRELOAD");
    std::string kept;

    for (const std::string &word : split(preload ? preload : "", ' ')) {
        for (const std::string &library : split(word, ':')) {
            kept += contains(library, "libcudart") ? "" : library + ":";
        }
    }

    options.env("LD_PRELOAD", kept).unset_env("LD_LIBRARY_PATH");
}

/* Each command's output must not depend on whether the module is there. */
void expect_no_trace(const std::function<void(Options &)> &set_up)
{
    const std::vector<std::string> connect = {ucx_program("ucx_info"), "-e",
                                              "-u", "tr"};
    Job job;

    job.env("UCX_TLS", "^tcp").env("UCX_LOG_LEVEL", "diag");
    set_up(job);
    for (const auto &command : {list_devices(), connect}) {
        job.add_command(command);
        job.add_command(command).env("UCX_MODULES", "^cudaipcsafe");
    }

    job.add_command(list_devices("cuda_copy"));
    if (!job.run()) {
        return;
    }

    if (contains(job.output(4), "Transport: cuda_copy")) {
        GTEST_SKIP() << "this machine has a driver that cannot be hidden";
    }

    /* Lines are only counted, because log lines carry a time and a pid. */
    EXPECT_PRED2(contains, job.output(2), "UCP endpoint");
    for (const int with : {0, 2}) {
        EXPECT_EQ(split(job.output(with + 1)).size(),
                  split(job.output(with)).size())
            << job.output(with);
    }
}

} // namespace

TEST_F(UserView, UcxInfoListsTheTransport)
{
    Job job;

    job.add_command(list_devices());
    if (job.run()) {
        for (const char *text :
             {"Memory domain: cuda_ipc_safe", "Component: cuda_ipc_safe",
              "Transport: cuda_safe", "Device: cuda", "put_zcopy",
              "get_zcopy"}) {
            EXPECT_EQ(1U, lines_with(job.output(0), text).size()) << text;
        }
    }
}

TEST_F(UserView, UcxInfoDocumentsEverySetting)
{
    Job job;

    job.add_command({ucx_program("ucx_info"), "-c", "-f"});
    if (!job.run()) {
        return;
    }

    const std::string output = job.output(0);
    for (const std::string name : {"CACHE",
                                   "CACHE_MAX_REGIONS",
                                   "CACHE_MAX_SIZE",
                                   "CACHE_IDLE_TIME",
                                   "ENABLE_GET_ZCOPY",
                                   "ENABLE_MNNVL",
                                   "MAX_POLL",
                                   "BW",
                                   "LATENCY",
                                   "OVERHEAD",
                                   "REPORT",
                                   "CHANNEL",
                                   "REVOKE_TIMEOUT",
                                   "PEER_TIMEOUT",
                                   "DRAIN_TIMEOUT",
                                   "CHECK_INTERVAL",
                                   "GATHER",
                                   "GATHER_MAX_SIZE",
                                   "BATCH_MAX",
                                   "MERGE",
                                   "BATCH_COPY"}) {
        const size_t end = output.find("\nUCX_CUDA_IPC_SAFE_" + name + "=");
        ASSERT_NE(std::string::npos, end) << name;

        const size_t start = output.rfind("\n\n", end);
        const size_t text  = output.find("# syntax:", start) - start;
        EXPECT_GT(text, 25U) << name << " has no description";
    }
}

TEST_F(UserView, WithoutADriverNothingChanges)
{
    expect_no_trace(hide_driver);
}

TEST_F(UserView, WithoutAGpuNothingChanges)
{
    expect_no_trace([](Options &job) { job.env("CUDA_VISIBLE_DEVICES", ""); });
}

TEST_F(UserView, AWrongValueGetsAMessageThatNamesTheSetting)
{
    for (const std::string assignment :
         {"CACHE=perhaps", "CACHE_MAX_SIZE=large", "GATHER_MAX_SIZE=small",
          "BATCH_MAX=0", "MAX_POLL=0", "BW=0MBs", "REVOKE_TIMEOUT=-1s",
          "CHECK_INTERVAL=0"}) {
        const std::vector<std::string> parts = split(assignment, '=');
        Job job;

        job.setting(parts[0], parts[1]).allow_log("");
        job.add([](Rank &) {
            /* Through UCT, because UCP leaks when an interface refuses. */
            try {
                const Md md;
                const Iface iface(md);
            } catch (const Error &error) {
                puts(error.what());
            }
        });
        if (job.run()) {
            EXPECT_PRED2(contains, job.output(0), parts[0]) << assignment;
        }
    }
}

TEST_F(UserView, AMisspeltSettingGetsAWarning)
{
    Job job;

    job.setting("CAHCE", "n");
    job.run(1, [](Rank &) {
        LogCapture log;
        const Ucp ucp;

        EXPECT_EQ(1U, log.take("UCX_CUDA_IPC_SAFE_CAHCE").size());
    });
}

TEST_F(UserView, TheReportIsOneLineForEachProcessThatAsks)
{
    const Body body = [](Rank &r) {
        /* Two lives of the domain must add up in the one line. */
        Traffic(r, {}).transfer(Api::PUT, 1000);
        Traffic(r, {}).transfer(Api::PUT, 234);
        r.publish("pid", r.pid(r.id()));
    };
    Job job;

    job.add(body).setting("REPORT", "y");
    job.add(body);
    if (!job.run()) {
        return;
    }

    const std::string line = job.output(0);
    EXPECT_EQ(1U, split(line).size()) << line;
    EXPECT_EQ(0U, line.find("cuda_safe["));
    EXPECT_PRED2(contains, line,
                 ":" + std::to_string(job.result(0, "pid")) + "]: ");
    for (const char *field :
         {" put_ops=2 ", " put_bytes=1234 ", " get_bytes=0 ", " failed_ops=0 ",
          " batches=2 ", " opens=2 ", " cache_hits=", " evictions=0 ",
          " revocations=", " fallbacks=0"}) {
        EXPECT_PRED2(contains, line, field);
    }
    EXPECT_FALSE(contains(line, "fallback_")) << line;
    EXPECT_EQ("", job.output(1));
}

TEST_F(UserView, TheReportGivesTheReasonsOfFallbacks)
{
    Job job;

    job.setting("REPORT", "y");
    job.add([](Rank &r) {
        Actor me(r);

        EXPECT_TRUE(falls_back(me.offer().key, "own_process"));
    });
    if (job.run()) {
        EXPECT_PRED2(contains, job.output(0),
                     " fallbacks=1 fallback_own_process=1\n");
    }
}
