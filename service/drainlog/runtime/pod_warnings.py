"""Which pods have yet to be told, by an Event, when they will be deleted. Unlike other Events, none is dropped."""

from typing import NamedTuple

from drainlog.kube.announcements import Announcement
from drainlog.model.facts import PodFact
from drainlog.model.outlook import Outlook
from drainlog.model.policy import Mode
from drainlog.model.units import MINUTE, Duration, Instant
from drainlog.state.cluster import State

RENEW_AFTER: Duration = 45 * MINUTE  # the API server keeps an Event for an hour
RETRY_AFTER: Duration = MINUTE
SCHEDULED, CALLED_OFF = "DeletionScheduled", "DeletionCalledOff"


class _Told(NamedTuple):
    announcement: Announcement
    again_at: Instant


class PodWarnings:
    def __init__(self) -> None:
        self._pods_of: dict[int, set[str]] = {}  # by drain id; the rest is by pod UID
        self._urgent: dict[str, Announcement] = {}
        self._routine: dict[str, Announcement] = {}  # most of these pods are evicted before their turn comes
        self._told: dict[str, _Told] = {}

    def update(self, state: State, outlook: Outlook, now: Instant) -> None:
        pods = state.of(PodFact)
        for drain_id in outlook.ended:
            self._withdraw(state, self._pods_of.pop(drain_id, set()))
        for drain in outlook.drains:
            warned, observed = set(), state.nodes[drain.node].policy.mode is Mode.OBSERVE
            for pod in () if observed else drain.pods:
                if pod.forecast:
                    warned.add(pod.uid)
                if pod.forecast and (now < pod.forecast.at or drain.queued):  # or else `DeadlineReached` says it
                    text, held = f"This pod {drain.warning(pod.forecast)}", pod.forecast.held
                    self._queue(Announcement(pods[pod.uid], SCHEDULED, text, warning=held))
            self._withdraw(state, self._pods_of.get(drain.id, set()) - warned)
            self._pods_of[drain.id] = warned

    def take(self, now: Instant) -> Announcement | None:
        if not (waiting := self._urgent or self._routine):
            return None
        announcement = waiting.pop(uid := next(iter(waiting)))
        if announcement.reason == SCHEDULED:
            self._told[uid] = _Told(announcement, now + RENEW_AFTER)
        return announcement

    def failed(self, announcement: Announcement, now: Instant) -> None:
        if told := self._told.get(announcement.about.uid):
            self._told[announcement.about.uid] = told._replace(again_at=now + RETRY_AFTER)

    def renew(self, now: Instant) -> None:
        """Queues again those that have failed, or will soon expire."""
        for uid, (announcement, again_at) in self._told.items():
            if again_at <= now and uid not in self._urgent and uid not in self._routine:
                (self._urgent if announcement.warning else self._routine)[uid] = announcement

    def _queue(self, announcement: Announcement) -> None:
        uid = announcement.about.uid
        wanted, other = (self._urgent, self._routine) if announcement.warning else (self._routine, self._urgent)
        other.pop(uid, None)
        said = told.announcement if (told := self._told.get(uid)) else None
        if said and said.message == announcement.message and (said.warning or not announcement.warning):
            wanted.pop(uid, None)
        else:
            wanted[uid] = announcement

    def _withdraw(self, state: State, uids: set[str]) -> None:
        for uid in uids:
            self._urgent.pop(uid, None)
            self._routine.pop(uid, None)
            pod = state.of(PodFact).get(uid)
            node = state.nodes.get(pod.node) if pod and pod.active else None
            if self._told.pop(uid, None) and pod and node and node.policy.mode is not Mode.OBSERVE:
                text = f"No time is set any more for deleting this pod from node {node.name}"
                self._routine[uid] = Announcement(pod, CALLED_OFF, text)
