"""Reading a `kubectl get` dump of Kubernetes' largest size: `python -m benchmarks.dump [NODES [json|yaml]]`."""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from textwrap import indent
from typing import Any

import yaml

from benchmarks.measuring import show, timed
from benchmarks.recorded import PODS_PER_NODE, REPLICAS, TEMPLATES, Stage, node_object, pod_blanks

SIZES = {"json": 5000, "yaml": 250}  # in nodes
MAX_SECONDS, MAX_GIB = 45, 1.5
_YAML_LIST = "apiVersion: v1\nkind: List\nitems:\n", "", ""
_JSON_LIST = '{\n    "apiVersion": "v1",\n    "kind": "List",\n    "items": [\n', ",\n", "\n    ]\n}\n"


def write(path: Path, nodes: int) -> None:
    """As kubectl lays it out with --show-managed-fields."""
    as_yaml = path.suffix == ".yaml"

    def item(kind: str, body: dict[str, Any]) -> str:
        whole = {"apiVersion": "v1", "kind": kind, **body}
        return yaml.dump([whole]) if as_yaml else indent(json.dumps(whole, indent=4), " " * 8)

    pod = item("Pod", json.loads(TEMPLATES[Stage.READY]))
    items = chain(
        (item("Node", node_object(number)) for number in range(nodes)),
        (pod % pod_blanks(serial, serial // REPLICAS, serial % nodes) for serial in range(nodes * PODS_PER_NODE)),
    )
    head, between, tail = _YAML_LIST if as_yaml else _JSON_LIST
    with path.open("w") as file:
        file.write(head + next(items))
        file.writelines(between + text for text in items)
        file.write(tail)


def main(nodes: int | None = None, *formats: str) -> None:
    for suffix in formats or SIZES:
        measure(f"dump.{suffix}", nodes or SIZES[suffix])


def peak_without_files(pid: int) -> float:
    """The most anonymous memory, in GiB, that a process is seen to hold until it exits."""
    peak = 0
    while found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
        peak = max(peak, int(found[1]))
        time.sleep(0.05)
    return peak / 2**20


def measure(name: str, nodes: int) -> None:
    with tempfile.TemporaryDirectory(prefix="drainlog-bench-") as folder:
        write(path := Path(folder, name), nodes)
        command = [sys.executable, "-m", "drainlog", "plan", "--file", str(path), "--output", "json"]
        with timed() as took, subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout
            with ThreadPoolExecutor() as threads:
                own = threads.submit(peak_without_files, process.pid)
                output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0 and len(json.loads(output)["nodes"]) == nodes
        cpu, gib = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20
        figures = f"{path.stat().st_size / 1e9:.2f} GB: {cpu:.1f} s CPU, {took.wall:.0f} s wall, {gib:.2f} GiB"
        figures += f" ({own.result():.2f} GiB without the mapped file)"
        target = f"{MAX_SECONDS} s and {MAX_GIB} GiB" if (name, nodes) == ("dump.json", SIZES["json"]) else ""
        show(f"plan -f {name}, {nodes:,} nodes", figures, target, cpu <= MAX_SECONDS and gib <= MAX_GIB)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else None, *sys.argv[2:])
