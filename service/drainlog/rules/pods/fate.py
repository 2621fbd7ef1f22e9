"""What a drain does with a pod."""

from enum import StrEnum, auto


class Fate(StrEnum):
    FINISHED = auto()  # it has ended, or has been terminating for so long that it is no longer awaited
    LEFT = auto()  # it is not evicted, and dies with the node
    STOPPING = auto()
    HELD = auto()  # it is not evicted, and waits for the deadline
    WAITING = auto()  # its pod rule says not yet
    SURGE = auto()  # it is detached from its ReplicaSet, so that a second pod starts
    UNSURGE = auto()  # it is detached, and is to be given back
    ANNOUNCE = auto()  # its workload will be down, which is announced once its successor has room. Then it is evicted
    EVICT = auto()
