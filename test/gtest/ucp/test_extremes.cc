/* SPDX-License-Identifier: BSD-3-Clause
 * Every GPU generation, and the extremes of every setting. */

#include "common/fixture.h"

using namespace cis_test;

namespace
{

class Extreme : public testing::TestWithParam<std::string>
{
};
INSTANTIATE_TEST_SUITE_P(
    , Extreme,
    testing::Values(
        "CHECK_INTERVAL=1ns CHANNEL=n CACHE_IDLE_TIME=0s", "CHECK_INTERVAL=1ns",
        "BW=1Bs", "BW=1000000TBs LATENCY=0s OVERHEAD=0s",
        "LATENCY=inf OVERHEAD=inf",
        "LATENCY=1e300s OVERHEAD=1e300s BW=1e-300Bs",
        "CHECK_INTERVAL=inf CACHE_IDLE_TIME=inf SHORT_TIMEOUT=inf "
        "REVOKE_TIMEOUT=inf PEER_TIMEOUT=inf DRAIN_TIMEOUT=inf",
        "SHORT_TIMEOUT=0s REVOKE_TIMEOUT=0s PEER_TIMEOUT=1ns DRAIN_TIMEOUT=0s",
        "CACHE_MAX_REGIONS=0 CACHE_MAX_SIZE=0",
        "MAX_POLL=1 BATCH_MAX=1 GATHER_MAX_SIZE=0",
        "MAX_POLL=inf BATCH_MAX=256 GATHER_MAX_SIZE=inf"),
    [](const auto &info) {
        return std::to_string(info.index) + "_" + split(info.param, '=')[0];
    });

} // namespace

/* An absurd estimate may rightly send UCP elsewhere. */
TEST_P(Extreme, SettingsNeitherCrashNorHang)
{
    const bool estimates =
        contains(GetParam(), "BW=") || contains(GetParam(), "LATENCY=");
    Stage stage;

    for (const std::string &pair : split(GetParam(), ' ')) {
        stage.setting(split(pair, '=')[0], split(pair, '=')[1]);
    }

    stage.run(2, [=](Rank &r) {
        Traffic traffic(r, {});

        for (const Api api : ALL_APIS) {
            traffic.transfer(api, Traffic::MOST,
                             estimates ? Path::ANY : Path::DIRECT);
        }
    });
}

TEST(Generation, NoneMakesUcpStageLargeMessages)
{
    for (const char *capability :
         {"52", "60", "75", "89", "103", "110", "120", "250"}) {
        Stage stage;

        stage.sim("CAPABILITY", capability).unset_env("UCX_RNDV_THRESH");
        stage.run(2, [](Rank &r) {
            Traffic traffic(r, {Memory::PLAIN, 8});

            traffic.transfer(Api::TAG, 2 * MiB);
            traffic.transfer(Api::TAG, Traffic::MOST);
        });
    }
}
