"""What the leader and its notifier say to each other, as lines of JSON. After the orders come outlooks."""

import msgspec

from drainlog.notify.settings import Settings

MAX_LINE_BYTES = 2**28


class Orders(msgspec.Struct):
    settings: Settings
    database_url: str
    cluster: str
    epoch: int


class Report(msgspec.Struct, omit_defaults=True):
    receiver: str = ""  # none for the notifier itself
    requests: int = 0
    waiting: int = 0
    failure: str = ""
