"""The two patches of a surge, as they show in a pod's fact."""

from msgspec.structs import replace

from drainlog.model import names
from drainlog.model.facts import PodFact, template_hash


def detached(pod: PodFact) -> PodFact:
    labels = {key: value for key, value in pod.labels.items() if key != names.TEMPLATE_HASH}
    return replace(pod, labels=labels, detached=True)


def attached(pod: PodFact) -> PodFact:
    assert pod.owner
    return replace(pod, labels=pod.labels | {names.TEMPLATE_HASH: template_hash(pod.owner.name)}, detached=False)
