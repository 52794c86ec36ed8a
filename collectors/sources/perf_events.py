"""Events by the names that the `perf` tool gives them, and those that are counted by default."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from rackloop.collectors.source import Machine, Problem, read_kernel_file
from rackloop.collectors.sources.kernel_files import read_label
from rackloop.core.config import suggest

HARDWARE, SOFTWARE, CACHE, RAW = 0, 1, 3, 4  # perf_type_id
MSR = -1  # x86's free-running registers, whose type the kernel chooses at boot

_L1D, _L1I, _LL, _ITLB, _BPU = 0, 1, 2, 4, 5
_STORE, _MISS = 1 << 8, 1 << 16
# The last word is node_exporter's, which calls a cache's accesses hits.
_NAMED = {
    "cycles": (HARDWARE, 0, "cpucycles"),
    "instructions": (HARDWARE, 1, "instructions"),
    "cache-references": (HARDWARE, 2, "cache_refs"),
    "cache-misses": (HARDWARE, 3, "cache_misses"),
    "branch-instructions": (HARDWARE, 4, "branch_instructions"),
    "branch-misses": (HARDWARE, 5, "branch_misses"),
    "stalled-cycles-frontend": (HARDWARE, 7, "stalled_cycles_frontend"),
    "stalled-cycles-backend": (HARDWARE, 8, "stalled_cycles_backend"),
    "ref-cycles": (HARDWARE, 9, "ref_cpucycles"),
    "page-faults": (SOFTWARE, 2, "page_faults"),
    "context-switches": (SOFTWARE, 3, "context_switches"),
    "cpu-migrations": (SOFTWARE, 4, "cpu_migrations"),
    "minor-faults": (SOFTWARE, 5, "minor_faults"),
    "major-faults": (SOFTWARE, 6, "major_faults"),
    "L1-dcache-loads": (CACHE, _L1D, "cache_l1d_read_hits"),
    "L1-dcache-load-misses": (CACHE, _L1D | _MISS, "cache_l1d_read_misses"),
    "L1-dcache-stores": (CACHE, _L1D | _STORE, "cache_l1d_write_hits"),
    "L1-icache-load-misses": (CACHE, _L1I | _MISS, "cache_l1_instr_read_misses"),
    "iTLB-loads": (CACHE, _ITLB, "cache_tlb_instr_read_hits"),
    "iTLB-load-misses": (CACHE, _ITLB | _MISS, "cache_tlb_instr_read_misses"),
    "LLC-loads": (CACHE, _LL, "cache_ll_read_hits"),
    "LLC-load-misses": (CACHE, _LL | _MISS, "cache_ll_read_misses"),
    "LLC-stores": (CACHE, _LL | _STORE, "cache_ll_write_hits"),
    "LLC-store-misses": (CACHE, _LL | _STORE | _MISS, "cache_ll_write_misses"),
    "branch-loads": (CACHE, _BPU, "cache_bpu_read_hits"),
    "branch-load-misses": (CACHE, _BPU | _MISS, "cache_bpu_read_misses"),
    "msr/tsc": (MSR, 0, "msr_tsc"),
    "msr/aperf": (MSR, 1, "msr_aperf"),
    "msr/mperf": (MSR, 2, "msr_mperf"),
    "msr/irperf": (MSR, 6, "msr_irperf"),
}
_RAW = re.compile(r"(\w+)=r([0-9a-fA-F]{1,16})", re.ASCII)
_MSR_FOLDER = "bus/event_source/devices/msr"


class Event(NamedTuple):
    name: str
    type: int
    config: int
    word: str

    @property
    def metric(self) -> str:
        return f"node_perf_{self.word}_total"

    @property
    def needs_counter(self) -> bool:
        return self.type not in (SOFTWARE, MSR)

    def kernel_type(self, sysfs: Path) -> int:
        if self.type != MSR:
            return self.type
        path = sysfs / _MSR_FOLDER / "type"
        if not re.fullmatch(r"[0-9]{1,9}", text := read_kernel_file(path).strip()):
            raise Problem(f"{path} is garbled")
        return int(text)


def parse_event(text: str) -> Event:
    if text in _NAMED:
        return Event(text, *_NAMED[text])
    if raw := _RAW.fullmatch(text):
        return Event(text, RAW, int(raw[2], 16), raw[1])
    hint = suggest(text, _NAMED) or "; a raw code is written with a name, as in 'flops=r01c7'"
    raise ValueError(f"unknown event {text!r}{hint}")


def default_events(machine: Machine) -> list[Event]:
    """Cycles and instructions only where they leave every programmable counter to the users."""
    architecture = os.uname().machine
    is_intel = ",ven0000" in read_label(machine.sysfs / "devices/system/cpu/modalias")
    # The watchdog sits on the counter that is set aside for cycles.
    has_watchdog = read_label(machine.procfs / "sys/kernel/nmi_watchdog") == "1"
    fixed = {
        "cycles": (is_intel or architecture != "x86_64") and not has_watchdog,
        "instructions": is_intel or architecture == "ppc64le",
    }
    events = [parse_event("context-switches"), parse_event("page-faults")]
    for name, register in ("cycles", "aperf"), ("instructions", "irperf"):
        event = parse_event(name)
        if (machine.sysfs / _MSR_FOLDER / "events" / register).exists():
            events.append(parse_event(f"msr/{register}")._replace(word=event.word))
        elif fixed[name]:
            events.append(event)
    return events
