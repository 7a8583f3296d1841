"""Usage: layout.py BUILD. Checks the order of folders in docs/architecture.md, their sizes, and circles of calls."""

import graphlib
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

MOST_C_FILES = 22
# These hold a file for each command.
LISTS = (Path("cli/commands"), Path("src/report/text"))


def includes_from_below() -> Iterator[str]:
    """Folders that share a line of the table may use each other."""
    lines = [line for line in Path("docs/architecture.md").read_text().splitlines() if line.startswith("| `src/")]
    ranks = {name: rank for rank, line in enumerate(lines) for name in re.findall(r"`src/(\w+)/`", line.split("|")[1])}
    for path in Path("src").rglob("*.[ch]"):
        for folder in re.findall(r'#include "(\w+)/', path.read_text()):
            if ranks.get(folder, 0) > ranks[path.parts[1]]:
                yield f"{path} uses src/{folder}, which lies below it in docs/architecture.md"


def crowded_folders(sources: list[Path]) -> Iterator[str]:
    for folder, count in Counter(path.parent for path in sources).items():
        if count > MOST_C_FILES and folder not in LISTS:
            yield f"{folder} holds {count} C files; split it"


def symbols(build: Path, source: Path, which: str) -> set[str]:
    objects = build.glob(f"CMakeFiles/{'snug' if source.parts[0] == 'cli' else 'objects'}.dir/{source}.o")
    listings = [subprocess.check_output(["nm", "--extern-only", which, path], text=True) for path in objects]
    return {line.split()[-1] for listing in listings for line in listing.splitlines()}


def circles(build: Path, sources: list[Path]) -> Iterator[str]:
    homes = {name: source for source in sources for name in symbols(build, source, "--defined-only")}
    if not homes:
        yield f"{build} holds no object files"
    uses = {
        source: {homes[name] for name in symbols(build, source, "--undefined-only") if name in homes}
        for source in sources
    }
    while True:
        try:
            graphlib.TopologicalSorter(uses).prepare()
            return
        except graphlib.CycleError as error:
            circle = error.args[1]
            yield "a circle: " + " calls ".join(map(str, reversed(circle)))
            uses[circle[1]].discard(circle[0])


def main() -> None:
    sources = sorted([*Path("src").rglob("*.c"), *Path("cli").rglob("*.c")])
    faults = [*includes_from_below(), *crowded_folders(sources), *circles(Path(sys.argv[1]), sources)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
