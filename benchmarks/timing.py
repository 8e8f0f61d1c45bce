"""Timing rivals in turn, so that a machine's moods fall on all of them alike. For Linux."""

import ctypes
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any

import torch
from tqdm import trange

TOTAL, MEMORY = "total", "peak MB"
# By rival: the median milliseconds of each stage and in TOTAL, and its MEMORY.
Timings = dict[str, dict[str, float]]


class Stopwatch:
    def __init__(self, device: str, repeats: int) -> None:
        self.is_cuda = device == "cuda"
        self.repeats = repeats
        self._stages: dict[str, float] = defaultdict(float)

    def watch(self, owner: object, method: str, stage: str) -> None:
        """From now on, count the time in `owner.method` toward `stage`."""
        plain = getattr(owner, method)
        setattr(owner, method, lambda *args: self._timed(stage, plain, *args))

    def race(self, title: str, rivals: Mapping[str, Callable[[], object]]) -> Timings:
        """A first round warms up, and measures memory."""
        memory = {name: self._memory(work) for name, work in rivals.items()}
        rounds = [
            {name: self._lap(work) for name, work in rivals.items()}
            for _ in trange(self.repeats, desc=title, unit="round")
        ]
        timings = {
            name: {key: median(laps[name][key] for laps in rounds) for key in rounds[0][name]}
            | {MEMORY: memory[name]}
            for name in rivals
        }
        columns = list(dict.fromkeys(key for row in timings.values() for key in row))
        print(f"\n| {title}, ms | {' | '.join(columns)} |")
        for name, row in timings.items():
            print(f"| {name} | {' | '.join(f'{row.get(key, 0):.0f}' for key in columns)} |")
        return timings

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

    def _lap(self, work: Callable[[], object]) -> dict[str, float]:
        self._stages.clear()
        self._timed(TOTAL, work)
        total = self._stages.pop(TOTAL)
        rest = {"the rest": total - sum(self._stages.values())} if self._stages else {}
        return {**self._stages, **rest, TOTAL: total}

    def _timed(self, stage: str, work: Callable[..., Any], *args: Any) -> Any:
        start = self._now()
        result = work(*args)
        self._stages[stage] += 1000 * (self._now() - start)
        return result

    def _now(self) -> float:
        if self.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter()

    def _peak_megabytes(self) -> float:
        if self.is_cuda:
            return torch.cuda.max_memory_allocated() / 2**20
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def ratio(timings: Timings, name: str, reference: str) -> float:
    return round(timings[name][TOTAL] / timings[reference][TOTAL], 3)
