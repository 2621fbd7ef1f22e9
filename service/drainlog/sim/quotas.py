"""ResourceQuotas on the number of pods."""

from collections import Counter

from drainlog.model.facts import PodFact


class Quotas:
    def __init__(self) -> None:
        self._limits: dict[str, dict[str, int]] = {}  # by namespace, then the quota's name
        self._used: Counter[str] = Counter()

    def set(self, namespace: str, name: str, pods: int | None) -> None:
        limits = self._limits.setdefault(namespace, {})
        if pods is None:
            limits.pop(name, None)
        else:
            limits[name] = pods

    def count(self, old: PodFact | None, new: PodFact | None) -> None:
        """Follows a change of a pod. One that is terminating still counts."""
        for pod, change in ((old, -1), (new, 1)):
            if pod and not pod.terminal:
                self._used[pod.namespace] += change

    def admit(self, namespace: str) -> bool:
        return all(self._used[namespace] < limit for limit in self._limits.get(namespace, {}).values())
