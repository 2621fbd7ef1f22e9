"""This installs drainlog first, so that every later test works on a database that the last release began."""

import json

from acceptance import workloads
from acceptance.clients import clients
from acceptance.installation import STEERED
from acceptance.judging import hold, in_phase, returned, stopped_on_time, unharmed
from acceptance.rig.supplies import LAST_RELEASE

# The last release hurts workloads without these.
POD_RULES = [{"name": "batch", "ownerKinds": ["Job"], "action": "WaitCompleted"}, {"name": "apps", "action": "Surge"}]


async def test_helm_upgrade_with_a_drain_open_keeps_its_deadline(cluster, installation, nodes):
    # The last release takes a node out of the balancer while its pod still serves.
    [ingress] = await workloads.pods_of(cluster, workloads.INGRESS)
    drainlog, node = installation, min(set(nodes) - {ingress["spec"]["nodeName"]})
    await drainlog.install_last_release()
    assert LAST_RELEASE in await drainlog.in_pod("--version")
    await drainlog.apply_policy(podRules=POD_RULES)
    held = await hold(cluster, "held", node, pdb=True)
    async with clients(cluster, job_on=node) as seen:
        await drainlog.in_pod("drain", node, "--deadline", "60s", "--no-wait")
        deadline = await drainlog.deadline_of(node)

        await drainlog.install(**STEERED)  # as the next test needs it, which saves a restart

        assert await drainlog.deadline_of(node) == deadline
        await in_phase(cluster, drainlog, node, "Drained")
        await drainlog("drain", node, "--cancel")
        await returned(cluster, node)
    stopped_on_time(cluster, held, deadline)
    assert "PDB" in (await drainlog("explain", f"pod/default/{held}")).stdout
    report = await drainlog.replay()
    assert report["unchecked"] and LAST_RELEASE in json.dumps(report["uncheckedBy"])
    unharmed(seen)
