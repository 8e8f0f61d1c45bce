"""Timing rivals in turn, so that a machine's moods fall on all of them alike. For Linux."""

import ctypes
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median

import torch
from tabulate import tabulate
from tqdm import trange

TIME, MEMORY = "ms", "peak MB"
# By rival: its median TIME, and its MEMORY.
Timings = dict[str, dict[str, float]]
# Named figures, most of them ratios, and the timings behind them.
Outcome = tuple[dict[str, float], dict[str, Timings]]


class Stopwatch:
    def __init__(self, device: str, repeats: int | None = None, profiles: bool = False) -> None:
        self.device, self.is_cuda = device, device == "cuda"
        self.repeats = repeats or (20 if self.is_cuda else 3)
        self.profiles = profiles

    def race(self, title: str, rivals: Mapping[str, Callable[[], object]]) -> Timings:
        """A first round warms up, and measures memory. A GPU has two more, to capture graphs."""
        memory = {name: self._memory(work) for name, work in rivals.items()}
        for work in [*rivals.values()] * (2 if self.is_cuda else 0):
            work()
        rounds = [
            {name: self._lap(work) for name, work in rivals.items()}
            for _ in trange(self.repeats, desc=title, unit="round")
        ]
        timings = {
            name: {TIME: median(laps[name] for laps in rounds), MEMORY: memory[name]}
            for name in rivals
        }
        rows = [[name, *row.values()] for name, row in timings.items()]
        print("", tabulate(rows, [title, TIME, MEMORY], "github", ("", ".1f", ".0f")), sep="\n")
        for name, work in rivals.items() if self.profiles else ():
            print(f"\n{title}, {name}\n{self._profile(work)}")
        return timings

    def _profile(self, work: Callable[[], object]) -> str:
        """A GPU's costliest kernels, or a CPU's operators."""
        with torch.profiler.profile() as profile:
            self._lap(work)
        rows = [
            (event.device_time_total if self.is_cuda else event.self_cpu_time_total, event)
            for event in profile.key_averages()
            if (event.device_type.name == "CUDA") == self.is_cuda
        ]
        rows.sort(key=lambda row: -row[0])
        total = sum(micros for micros, _ in rows) / 1000, sum(e.count for _, e in rows), "all"
        top = [(micros / 1000, event.count, event.key[:150]) for micros, event in rows[:25]]
        return tabulate([total, *top], [TIME, "calls", ""], "plain", ".2f")

    def _memory(self, work: Callable[[], object]) -> float:
        """What the call adds, at its peak, to what was held before it."""
        if self.is_cuda:
            torch.cuda.reset_peak_memory_stats()
        else:
            ctypes.CDLL(None).malloc_trim(0)  # or memory that was freed would be reused unseen
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = self._peak_megabytes()
        work()
        return self._peak_megabytes() - before

    def _lap(self, work: Callable[[], object]) -> float:
        start = self._now()
        work()
        return 1000 * (self._now() - start)

    def _now(self) -> float:
        if self.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter()

    def _peak_megabytes(self) -> float:
        if self.is_cuda:
            return torch.cuda.max_memory_allocated() / 2**20
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def ratio(timings: Timings, name: str, reference: str) -> float:
    return round(timings[name][TIME] / timings[reference][TIME], 3)
