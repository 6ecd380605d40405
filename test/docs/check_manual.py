# SPDX-License-Identifier: BSD-3-Clause
"""Usage: check_manual.py SOURCE-DIR

Holds the manual's settings, counters, reasons and flags to those in the code,
and its links and paths to the files that exist.
"""

import re
import sys
from pathlib import Path
from typing import Dict, Iterable, Iterator, List, Set

ROOT = Path(sys.argv[1])
PREFIX = "UCX_CUDA_IPC_SAFE_"
FLAG = r"(?<![\w-])--[a-z][a-z-]*"
# A path in one of these folders; a glob or a PLACEHOLDER does not match.
FOLDERS = r"\.ci|bench|contrib|docs|examples|packaging|src|test"
PATH = rf"(?<![\w/.-])(?:{FOLDERS})/[a-z\d_./-]*[a-z\d](?=[`\s,)]|$)"


def read(pattern: str) -> Dict[str, str]:
    return {
        str(path.relative_to(ROOT)): path.read_text(encoding="utf-8")
        for path in sorted(ROOT.glob(pattern))
    }


PAGES = {**read("*.md"), **read("docs/*.md")}
# The changelog must name what is gone.
CURRENT = {name: PAGES[name] for name in PAGES if name != "CHANGELOG.md"}
MODULE = "\n".join(read("src/uct/**/*.[ch]").values())


def compare(
    where: str, kind: str, listed: Iterable[str], code: Iterable[str]
) -> Iterator[str]:
    if not code:
        yield f"check_manual.py no longer recognises a {kind} in the code"
    for name in sorted(set(code) - set(listed)):
        yield f"{where} lacks the {kind} {name}"
    for name in sorted(set(listed) - set(code)):
        yield f"{where}: the code has no {kind} {name}"


def table_rows(text: str, heading: str) -> Iterator[List[str]]:
    """The rows of every table whose first column has that heading."""
    for table in re.findall(
        rf"^\| {heading} \|.*\n.*\n((?:\|.*\n)*)", text, re.M
    ):
        for row in table.splitlines():
            yield [cell.strip(" `") for cell in row.split("|")[1:]]


def check_settings() -> Iterator[str]:
    """Each has a row in a table headed "Setting", with its default."""
    code = dict(
        re.findall(r'\{"([A-Z_]+)",\s*"([^"]*)",[^{}]*UCS_CONFIG_TYPE_', MODULE)
    )
    listed = {
        row[0].replace(PREFIX, ""): row[1]
        for row in table_rows(PAGES["docs/settings.md"], "Setting")
    }
    yield from compare("docs/settings.md", "setting", listed, code)
    for name in sorted(set(listed) & set(code)):
        if listed[name] != code[name]:
            yield f"docs/settings.md: the default of {name} is '{code[name]}'"

    for page, text in {**CURRENT, **read("src/tools/*.1")}.items():
        for name in set(re.findall(PREFIX + r"([A-Z_]+)", text)) - set(code):
            yield f"{page}: the code has no setting {name}"


def check_counters() -> Iterator[str]:
    """Their section names each; an item or a row begins with its own."""
    code = re.findall(
        r"^ +X\([A-Z_]+, ([a-z_]+)\)",
        "\n".join(read("src/uct/**/stats.h").values()),
        re.M,
    )
    section = PAGES["docs/settings.md"].partition("\n## Counters\n")[2]
    section = section.partition("\n## ")[0]
    leading = re.findall(
        r"^[-|] ((?:`[a-z_]+`(?:,| and|)\s*)+)[:|]", section, re.M
    )
    listed = set(re.findall(r"`(\w+)`", " ".join(leading)))
    listed |= set(re.findall(r"`(\w+)`", section)) & set(code)
    yield from compare("docs/settings.md", "counter", listed, code)


def check_reasons() -> Iterator[str]:
    """Each has a row in a table headed "Reason"."""
    code = re.findall(r'\[CIS_REASON_\w+\]\s*=\s*\{\s*"(\w+)"', MODULE)
    page = "docs/troubleshooting.md"
    listed = [row[0] for row in table_rows(PAGES[page], "Reason")]
    yield from compare(page, "reason", listed, code)


def check_flags() -> Iterator[str]:
    """The parser, --help and the manual page agree, and so do the examples."""
    source = read("src/tools/main.c")["src/tools/main.c"]
    usage, _, parser = source.partition(" help[] =")[2].partition('\\n";\n')
    man = "src/tools/ucx-cuda-safe.1"
    entries = re.findall(
        r"^\.T[PQ]\n(.*)", read(man)[man].replace("\\-", "-"), re.M
    )
    universal = {"--help", "--version"}
    code = set(re.findall(f'"({FLAG})=?"', parser)) - universal
    for where, text in (("--help", usage), (man, "\n".join(entries))):
        listed = set(re.findall(FLAG, text)) - universal
        yield from compare(where, "flag", listed, code)

    verbs: Dict[str, Set[str]] = {}
    for synopsis in usage.partition('"\\n"')[0].split("ucx-cuda-safe ")[1:]:
        verbs[synopsis.split()[0]] = set(re.findall(FLAG, synopsis)) | universal
    example = rf"(?:ucx-cuda-safe |`)({'|'.join(verbs)})((?: --[a-z][^\s`]*)+)"
    for page, text in CURRENT.items():
        for verb, words in re.findall(example, text):
            for flag in set(re.findall(FLAG, words)) - verbs[verb]:
                yield f"{page}: {verb} has no flag {flag}"


def anchors(text: str) -> Set[str]:
    """What GitHub makes of the headings."""
    return {
        re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
        for heading in re.findall(r"^#+ (.*)", text, re.M)
    }


def check_links() -> Iterator[str]:
    for page, text in PAGES.items():
        prose = re.sub(r"```.*?```", "", text, flags=re.S)
        for link in re.findall(r"\]\(([^):]+)\)", prose):
            name, _, anchor = link.partition("#")
            target = (ROOT / page).parent / name if name else ROOT / page
            if not target.exists():
                yield f"{page}: there is no page {link}"
            elif anchor and anchor not in anchors(target.read_text("utf-8")):
                yield f"{page}: there is no heading {link}"

    for page, text in CURRENT.items():
        for path in sorted(set(re.findall(PATH, text))):
            if not (ROOT / path).exists():
                yield f"{page}: there is no file {path}"


faults = [
    *check_settings(),
    *check_counters(),
    *check_reasons(),
    *check_flags(),
    *check_links(),
]
print(*faults, sep="\n")
sys.exit(bool(faults))
