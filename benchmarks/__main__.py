"""Runs every benchmark, each in a process of its own so that none inherits another's heap."""

import pkgutil
import subprocess
import sys
from importlib import import_module

import benchmarks

names = [f"benchmarks.{module.name}" for module in pkgutil.iter_modules(benchmarks.__path__) if module.name[0] != "_"]
failed = []
for name in names:
    if hasattr(import_module(name), "main"):
        print(f"\n== python -m {name}", flush=True)
        if subprocess.run([sys.executable, "-m", name], check=False).returncode:
            failed.append(name)
sys.exit(f"These did not run to the end: {', '.join(failed)}" if failed else 0)
