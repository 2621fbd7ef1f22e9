"""`lint` on a rendered chart of 200 objects, from the start of the process: `python -m benchmarks.lint_chart`."""

import json
import subprocess
import sys
from collections.abc import Iterator
from statistics import median
from typing import Any

import yaml

from benchmarks.measuring import show, timed

COMPONENTS, RUNS, MAX_SECONDS = 40, 9, 1


def component(number: int) -> Iterator[dict[str, Any]]:
    """Five objects. Every fourth component is a StatefulSet, and every tenth has a PDB that allows nothing."""
    name, kind = f"part-{number}", "Deployment" if number % 4 else "StatefulSet"
    labels = {f"app.kubernetes.io/{key}": name for key in ("name", "instance", "component")}
    probe = {"httpGet": {"path": "/healthz", "port": "http"}, "periodSeconds": 10}
    container = {
        "name": name,
        "image": f"registry.example/{name}:1.2.3",
        "env": [{"name": f"SETTING_{n}", "value": str(n)} for n in range(20)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "readinessProbe": probe,
        "livenessProbe": probe,
    }
    selector, template = {"matchLabels": labels}, {"metadata": {"labels": labels}, "spec": {"containers": [container]}}
    scaling = {"minReplicas": 3, "maxReplicas": 9, "scaleTargetRef": {"kind": kind, "name": name}}
    for version, each, parts in (
        ("apps/v1", kind, {"spec": {"selector": selector, "template": template}}),
        ("autoscaling/v2", "HorizontalPodAutoscaler", {"spec": scaling}),
        ("policy/v1", "PodDisruptionBudget", {"spec": {"selector": selector, "maxUnavailable": min(1, number % 10)}}),
        ("v1", "Service", {"spec": {"selector": labels, "ports": [{"port": 80, "targetPort": "http"}]}}),
        ("v1", "ConfigMap", {"data": {"settings.ini": "key = value\n" * 100}}),
    ):
        yield {"apiVersion": version, "kind": each, "metadata": {"name": name, "labels": labels}, **parts}


def main() -> None:
    objects = json.loads(json.dumps([each for n in range(COMPONENTS) for each in component(n)]))  # with no aliases
    chart, times = yaml.safe_dump_all(objects).encode(), []
    for _ in range(RUNS):
        with timed() as took:
            command = [sys.executable, "-m", "drainlog", "lint", "-f", "-"]
            done = subprocess.run(command, input=chart, capture_output=True, check=False)
        assert f"{COMPONENTS // 10} errors and 0 warnings".encode() in done.stdout, done
        times.append(took.wall)
    figures = f"{median(times):.2f} s wall, the median of {RUNS} runs from {min(times):.2f} to {max(times):.2f} s"
    measure = f"lint -f -, {len(objects)} objects in {len(chart) // 1000} kB"
    show(measure, figures, f"under {MAX_SECONDS} s", median(times) < MAX_SECONDS)


if __name__ == "__main__":
    main()
