# SPDX-License-Identifier: BSD-3-Clause
"""The command line; bench/run prepares the environment and explains it."""

import argparse
import re
import sys
from pathlib import Path

import host
import protocols
import timed
from common import BenchError, Options

MODES = {"timed": timed.main, "host": host.main, "protocols": protocols.main}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/run", add_help=False)
    parser.add_argument("pattern", nargs="?", default="")
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--quick", action="store_true")
    extent.add_argument("--full", action="store_true")
    parser.add_argument("--repeats", type=int, metavar="N")
    parser.add_argument("--output", default="bench-results", metavar="DIR")
    parser.add_argument("--append", action="store_true")
    args = parser.parse_args(sys.argv[2:])
    if args.repeats is not None and args.repeats < 1:
        parser.error("--repeats must be at least 1")

    options = Options(
        args.pattern,
        args.quick,
        args.full,
        args.repeats,
        Path(args.output),
        args.append,
    )
    try:
        options.selects("")
        options.output.mkdir(parents=True, exist_ok=True)
        return 0 if MODES[sys.argv[1]](options) else 1
    except re.error as error:
        parser.error(f"bad pattern: {error}")
    except (BenchError, OSError) as error:
        print(f"bench/run: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
