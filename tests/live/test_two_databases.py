"""Leaders of two databases on one cluster."""

import asyncio
from collections import Counter

import pytest
from structlog.testing import capture_logs

from drainlog.errors import Unreachable
from drainlog.kube import lease
from drainlog.kube.lease import Lease, LogEnd, Note, Term
from drainlog.model.policy import Mode
from drainlog.model.units import HOUR
from drainlog.runtime import presence
from tests.karpenter.objects import documented
from tests.live.faults import POLICY, add_stuck_nodes
from tests.live.harness import TAINT, annotate, run, tainted, taints
from tests.live.inside import inside
from tests.live.test_faults_database import end_sessions, execute, name_of

LEASE = lease.LEASE.path


@pytest.fixture(autouse=True)
def quick_lease(monkeypatch):
    monkeypatch.setattr(presence, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(presence, "WAIT_SECONDS", 0.1)
    monkeypatch.setattr(lease, "EXPIRES_AFTER", 2000)


@pytest.fixture
async def other_url(database_url, postgres):
    await execute(postgres.url(), f"CREATE DATABASE {name_of(database_url)}_other")
    yield f"{database_url}_other"
    await execute(postgres.url(), f"DROP DATABASE {name_of(database_url)}_other WITH (FORCE)")


async def holder(cluster):
    return (await cluster.get(LEASE))["spec"]["holderIdentity"]


async def test_the_second_does_nothing_until_the_first_is_stopped(cluster, drainlog, postgres, other_url):
    name, admin = name_of(drainlog.database_url), postgres.url()
    await add_stuck_nodes(cluster, "a")
    with capture_logs() as logs:
        async with inside(drainlog, POLICY) as first:
            await first.acts()
            await annotate(cluster, "a", drain="true")
            await tainted(cluster, "a")
            async with inside(drainlog, url=other_url, mode=Mode.GUARD, user="admin") as second:
                await second.until(lambda: second.health.other_leader, "the first being named")
                assert "another database acts" in second.health.not_ready()
                assert f"/{name}," in second.health.other_leader and "@" not in second.health.other_leader

                # Nor does an outage of the first's database hand the cluster over.
                await execute(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false", end_sessions(name))
                await first.until(lambda: first.health.failure, "the loss of the database")
                shown, _ = await asyncio.gather(run("status", "--database-url", other_url), asyncio.sleep(2.5))
                assert "does nothing, since one with another database acts on this cluster: database 127" in shown.out
                assert TAINT in await taints(cluster, "a") and f"/{name}," in await holder(cluster)
                await execute(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
                await first.acts()

                await first.stop()
                await second.acts()
                assert f"/{name}_other," in await holder(cluster)
    errors = [line for line in logs if line["log_level"] == "error" and "cause" not in line]
    assert ["--mode observe" in line["detail"] for line in errors] == [True]
    assert [line["epoch"] for line in logs if line["event"] == "leading"] == [1, 2, 3]


async def test_the_second_takes_over_from_a_first_that_is_stopped_while_its_database_is_down(
    cluster, drainlog, postgres, other_url
):
    name, admin = name_of(drainlog.database_url), postgres.url()
    async with inside(drainlog, POLICY) as first:
        await first.acts()
        async with inside(drainlog, POLICY, url=other_url) as second:
            await second.until(lambda: second.health.other_leader, "the first being named")
            await execute(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false", end_sessions(name))
            await first.until(lambda: first.health.failure, "the loss of the database")
            await first.stop()
            await execute(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            await second.acts()
            assert f"/{name}_other," in await holder(cluster)


async def test_the_second_does_not_take_an_outage_of_the_api_server_for_a_crash(
    cluster, drainlog, other_url, monkeypatch
):
    cut_off, looks = [], Counter()

    async def read_lease(api):
        looks[api is second.shared.api, api in cut_off] += 1
        if api in cut_off:
            raise Unreachable("the API server is down")
        return await lease.read_lease(api)

    async with inside(drainlog, POLICY) as first:
        await first.acts()
        async with inside(drainlog, POLICY, url=other_url) as second:
            await second.until(lambda: second.health.other_leader, "the first being named")
            cut_off += [second.shared.api, first.shared.api]
            monkeypatch.setattr(presence, "read_lease", read_lease)
            await second.until(lambda: looks[True, True] and looks[False, True], "both failing to read the Lease")
            await cluster.patch(LEASE, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z"}})
            cut_off.remove(second.shared.api)  # it looks more often, and so is the first to be back
            await second.until(lambda: looks[True, False] > 1, "a second look")
            assert "_other," not in await holder(cluster)

            monkeypatch.setattr(presence, "GONE_AFTER", 200)  # the first stays silent
            await second.acts()


async def test_an_observer_records_beside_a_leader_that_stops_if_its_lease_is_taken(cluster, drainlog, other_url):
    await add_stuck_nodes(cluster, "a")
    async with inside(drainlog, POLICY) as first, inside(drainlog, url=other_url, mode=Mode.OBSERVE) as observer:
        await asyncio.gather(first.acts(), observer.acts())
        # As an earlier release does, which takes the Lease without asking and notes nothing on it.
        await cluster.patch(LEASE, {"metadata": {"annotations": None}, "spec": {"holderIdentity": "another"}})
        await first.until(lambda: first.health.other_leader == "another", "the other being named")
        await annotate(cluster, "a", drain="true")
        await observer.until(lambda: observer.health.state.nodes["a"].fact.request, "the request being recorded")
        assert drainlog.sent() == []

        await cluster.delete(LEASE)
        await tainted(cluster, "a")
    assert not any("_other" in entry["body"]["spec"]["holderIdentity"] for entry in drainlog.sent(resource="leases"))


async def test_a_leader_acts_without_the_right_and_the_documented_one_is_enough(cluster, drainlog):
    role = documented("ClusterRole", "drainlog-guard")
    role_ref = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "drainlog-guard"}
    binding = {"apiVersion": role["apiVersion"], "kind": "ClusterRoleBinding", "metadata": {"name": "guard"}}
    reads = [{"apiGroups": ["", "policy", "storage.k8s.io"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]
    await cluster.apply(
        role | {"rules": reads}, binding | {"roleRef": role_ref, "subjects": [{"kind": "User", "name": "limited"}]}
    )
    with capture_logs() as logs:
        async with inside(drainlog, mode=Mode.GUARD, user="limited") as leader:
            await leader.acts()
            await cluster.apply(role | {"rules": reads + role["rules"]})
            await cluster.wait_for(lambda: cluster.get(LEASE), 30)
    [warning] = [line for line in logs if line["event"] == "cannot use the Lease"]
    assert "resourceNames: [drainlog-leader], verbs: [get, create, update]" in warning["needs"]


@pytest.mark.parametrize(
    ("log", "server", "term", "takes"),  # when it is fresh, when it has expired, and then after it was seen to act
    [
        ("ours", "ours", Term.ACTING, (True, True, True)),
        ("ours", "former", Term.ACTING, (False, True, True)),
        ("ours", "former", Term.INTERRUPTED, (True, True, True)),
        ("other", "other", Term.ACTING, (False, True, False)),
        ("other", "other", Term.INTERRUPTED, (False, True, False)),
        ("other", "other", Term.RELEASED, (True, True, True)),
    ],
)
def test_when_the_lease_may_be_taken(log, server, term, takes):
    fresh = Lease("1", "holder", Note(term, LogEnd(log, 1, 1, b""), server), silent_for=0)
    cases = (fresh, False), (expired := fresh._replace(silent_for=60_000), False), (expired, True)
    assert tuple(presence.may_take(found, "ours", "ours", rival) for found, rival in cases) == takes
    assert presence.may_take(fresh, "ours", "ours", rival=True) == (server == "ours")
    waits_for_its_database = (log, term) == ("other", Term.INTERRUPTED)
    assert presence.may_take(fresh._replace(silent_for=HOUR), "ours", "ours", rival=True) != waits_for_its_database
