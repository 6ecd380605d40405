# SPDX-License-Identifier: BSD-3-Clause
"""Usage: transports.py [LIBUCP | --global | --back | TLS=LIST | -]...

Opens each libucp, privately unless --global came before. For each TLS=LIST it
makes a context as a program would that sets its own list, and for "-" one with
UCX's settings. Prints each context's IPC transports on a line. All contexts
stay open until the end. --back returns to the library before the last.
"""

import ctypes
import os
import re
import sys
import tempfile
from ctypes import byref, c_void_p

from memory_type import FEATURE_TAG, FIELD_FEATURES, call, words


def describe(ucp: ctypes.CDLL, context: c_void_p) -> str:
    libc = ctypes.CDLL(None)
    libc.fopen.restype = c_void_p
    with tempfile.NamedTemporaryFile("r") as file:
        stream = c_void_p(libc.fopen(file.name.encode(), b"w"))
        ucp.ucp_context_print_info(context, stream)
        libc.fclose(stream)
        found = re.findall(r"(cuda_safe|cuda_ipc)/cuda", file.read())
    return " ".join(sorted(found)) or "none"


def open_context(ucp: ctypes.CDLL, setting: str) -> c_void_p:
    config, context, worker = c_void_p(), c_void_p(), c_void_p()
    call(ucp.ucp_config_read, None, None, byref(config))
    if setting != "-":
        call(ucp.ucp_config_modify, config, *setting.encode().split(b"="))
    features = words(FIELD_FEATURES, FEATURE_TAG)
    call(ucp.ucp_init_version, 1, 16, features, config, byref(context))
    ucp.ucp_config_release(config)
    call(ucp.ucp_worker_create, context, words(), byref(worker))
    ucp.ucp_worker_destroy(worker)
    return context


def main() -> None:
    scope, contexts = os.RTLD_LOCAL, []
    libraries: list[ctypes.CDLL] = []
    for word in sys.argv[1:]:
        if word == "--global":
            scope = os.RTLD_GLOBAL
        elif word == "--back":
            libraries.pop()
        elif "/" in word:
            libraries.append(ctypes.CDLL(word, scope))
        else:
            contexts.append((libraries[-1], open_context(libraries[-1], word)))
            print(describe(*contexts[-1]), flush=True)
    for ucp, context in contexts:
        ucp.ucp_cleanup(context)


main()
