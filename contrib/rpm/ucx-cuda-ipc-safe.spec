# SPDX-License-Identifier: BSD-3-Clause
# Builds from the tarball of make dist; docs/install.md has the commands.
#
#   --define 'ucx_prefix DIR'   a UCX that is not the system's package
#   --define 'cuda_prefix DIR'  CUDA's headers, if not in /usr/local/cuda

Name:           ucx-cuda-ipc-safe
Version:        0.1.0
Release:        1%{?dist}
Summary:        A UCX transport for CUDA IPC that replaces cuda_ipc
License:        BSD-3-Clause
Source0:        %{name}-%{version}.tar.gz
BuildRequires:  gcc make

%if %{undefined ucx_prefix}
BuildRequires:  ucx-devel >= 1.16
%else
# The doctor finds that UCX by a run path.
%global __brp_check_rpaths %{nil}
%endif

%global __provides_exclude_from ^%{_libdir}/ucx

%description
cuda_safe is a loadable UCX transport that moves CUDA memory between processes.
The ucx-cuda-safe command makes an unmodified UCX, Open MPI or MPICH use it, and
checks that it works.

%prep
%setup -q

%build
%configure --disable-tests --with-ucx=%{?ucx_prefix}%{!?ucx_prefix:%{_prefix}} \
           %{?cuda_prefix:--with-cuda=%{cuda_prefix}}
%make_build

%install
%make_install

%files
%license LICENSE
%{_bindir}/ucx-cuda-safe
%dir %{_libdir}/ucx
%{_libdir}/ucx/libuct_cudaipcsafe.so*
%{_libdir}/ucx-cuda-safe
%{_mandir}/man1/ucx-cuda-safe.1*
