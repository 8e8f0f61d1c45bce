"""The time and peak memory of a process.

A child's peak memory starts from its parent's, so the programs that use this do not import torch.
"""

import os
import subprocess
import sys
import time

# Under the command's own name, the package imports only what the subcommand needs.
OURS = "import sys; sys.argv[0] = 'panoptic-comp'; from panoptic_comp.commands import main; main()"


def measure(name: str, code: str, *arguments: object) -> None:
    start, quiet = time.perf_counter(), subprocess.DEVNULL
    command = [sys.executable, "-c", code, *map(str, arguments)]
    process = subprocess.Popen(command, stdout=quiet, stderr=quiet)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    print(f"| {name} | {time.perf_counter() - start:.1f} s | {usage.ru_maxrss / 1024:.0f} MB |")
