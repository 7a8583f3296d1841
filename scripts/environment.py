"""Usage: environment.py PREFIX PACKAGE... Installs conda-forge packages with py-rattler, for environment.sh."""

import asyncio
import os
import sys

import rattler


async def create(prefix: str, packages: list[str]) -> None:
    specs = [rattler.MatchSpec(package, strict=False) for package in packages]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, os.path.abspath(prefix), show_progress=sys.stderr.isatty())


def main() -> int:
    try:
        asyncio.run(create(sys.argv[1], sys.argv[2:]))
    except Exception as error:  # noqa: BLE001 - py-rattler's errors share no other base
        print(f"snug: cannot install from conda-forge: {error}", file=sys.stderr, flush=True)
        return 1
    return 0


if __name__ == "__main__":
    # py-rattler's threads can crash an interpreter that shuts down in the usual way.
    os._exit(main())
