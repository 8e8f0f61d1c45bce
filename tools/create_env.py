"""Install environment.yml into a folder, on a machine that has no conda client.

Detectron2 is not on PyPI, so the environment comes from conda-forge, through py-rattler.
"""

import asyncio
import sys
from pathlib import Path

import yaml
from rattler import VirtualPackage, install, solve


async def create(environment_file: Path, prefix: Path) -> None:
    environment = yaml.safe_load(environment_file.read_text())
    machine = VirtualPackage.detect()
    has_driver = any(package.into_generic().name.normalized == "__cuda" for package in machine)
    build = "cuda*" if has_driver else "cpu*"
    specs = [*environment["dependencies"], f"detectron2 * {build}", f"pytorch * {build}"]
    records = await solve(environment["channels"], specs, virtual_packages=machine)
    await install(records, target_prefix=prefix)


if __name__ == "__main__":
    asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2]).resolve()))
