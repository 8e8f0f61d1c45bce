"""Builds the package with a copy of configs/ inside. The metadata is in pyproject.toml."""

from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithConfigs(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:  # An editable install reads them from the checkout.
            self.copy_tree("configs", str(Path(self.build_lib, "panoptic_comp", "configs")))

    def get_source_files(self) -> list[str]:
        """What a source distribution holds."""
        return [*super().get_source_files(), *map(str, Path("configs").rglob("*.yaml"))]


setup(cmdclass={"build_py": BuildWithConfigs})
