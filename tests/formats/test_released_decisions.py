"""Every release opens the logs of those before it.

Each file in `decisions` holds logs that a release recorded, from its examples, fault seeds and tests of the rules.
They are never made again. A line is one log, with its records less their hashes, and the hash of the last.
"""

import json
import lzma
from itertools import groupby
from pathlib import Path

import pytest

from drainlog.audit.replay import Replay
from drainlog.model.log import GENESIS, Record, link
from drainlog.state.cluster import State


def replayed(log):
    replay, previous, records = Replay(State(), GENESIS), GENESIS, []
    for *head, payload in log["records"]:
        record = Record(*head, payload.encode(), b"")
        previous = link(previous, record)
        records.append(record._replace(hash=previous))
    for _, batch in groupby(records, key=lambda record: record.batch):
        replay.check_batch(list(batch))
    replay.check_end(len(records), bytes.fromhex(log["hash"]))
    return replay.report


@pytest.mark.parametrize("name", ["rules-1"])
def test_logs_of_a_release_still_fold_and_their_chains_hold(name):
    with lzma.open(Path(__file__).parent / "decisions" / f"{name}.jsonl.xz") as lines:
        reports = [(log["name"], replayed(log)) for log in map(json.loads, lines)]
    assert [
        (name, report.listed[:1], report.breaks) for name, report in reports if report.listed or report.breaks
    ] == []
    assert sum(report.unchecked for _, report in reports) > 5000
