"""Each is a generator that takes a scratch folder, and yields a Target."""

from importlib import import_module

_MODULES = (
    "messages devices web_devices kernel_files counters slurm texts files parquet models requests"
)
TARGETS = {
    name.removeprefix("fuzz_"): target
    for module in _MODULES.split()
    for name, target in vars(import_module(f"tests.fuzz.{module}")).items()
    if name.startswith("fuzz_")
}
