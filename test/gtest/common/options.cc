/* SPDX-License-Identifier: BSD-3-Clause
 * The setters of a rank's options. */

#include "job.h"

namespace cis_test
{

Options &Options::env(const std::string &name, const std::string &value)
{
    values.env[name] = value;
    return *this;
}

Options &Options::unset_env(const std::string &name)
{
    values.env[name] = std::nullopt;
    return *this;
}

Options &Options::setting(const std::string &name, const std::string &value)
{
    return env((is_stock() ? "UCX_CUDA_IPC_" : "UCX_CUDA_IPC_SAFE_") + name,
               value);
}

Options &Options::sim(const std::string &name, const std::string &value)
{
    values.needs_sim = true;
    return env("CUDASIM_" + name, value);
}

Options &Options::device(int ordinal)
{
    values.device = ordinal;
    return *this;
}

Options &Options::no_context()
{
    return device(-1);
}

Options &Options::namespaces(int clone_flags)
{
    values.namespaces |= clone_flags;
    return *this;
}

Options &Options::allow_log(const std::string &text)
{
    values.allowed_logs.push_back(text);
    return *this;
}

Options &Options::allow_misuse(const std::string &text)
{
    values.allowed_misuse.push_back(text);
    return *this;
}

Options &Options::allow_leftovers()
{
    values.leftovers = true;
    return *this;
}

} // namespace cis_test
