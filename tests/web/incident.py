"""A recorded day with one of everything that the console shows."""

from tests import scenario as s

HOSTILE = '<img src=x onerror="document.title=`pwned`">\'&\u202e'
DO_NOT_DISRUPT = {"karpenter.sh/do-not-disrupt": "true"}

LONG_CLUSTER = "arn:aws:eks:eu-central-1:111122223333:cluster/payments-production-eu-central-1-blue"
LONG_NODE = "gke-prod-europe-west4-general-purpose-on-demand-pool-7f3a9c21-x8kq"


def long_names():
    """A stuck drain in which every name is as long as real ones get."""
    pool, worker = "general-purpose-on-demand-with-local-ssd-and-gpu", "ledger-reconciliation-worker-for-european-cards"
    labels = {"topology.kubernetes.io/zone": "europe-west4-a", "node.kubernetes.io/instance-type": "n2d-standard-32"}
    return s.simulate(
        s.policy(pool, expireAfter="1h", terminationGracePeriod="8h", budgets=[{"nodes": "1"}]),
        [s.node(LONG_NODE, pool, age="1m", labels=labels), s.node(f"{LONG_NODE[:-4]}zz7t", pool, labels=labels)],
        s.node("ip-10-120-33-101.eu-central-1.compute.internal", None),
        [s.pod(f"{name}-5d8f7c9b64-abcde", LONG_NODE, app=name) for name in (worker, f"{worker}-canary")],
        s.pdb(worker, minAvailable=1),
        duration="5h",
    )


def incident():
    """At its end `web-1` and `web-2` are gone, `web-3` is blocked, `mixed-1` is overdue, and `web-4` waits."""

    def machine(name, pool, age):
        labels = {"node.kubernetes.io/instance-type": "m5.xlarge", "topology.kubernetes.io/zone": "eu-north-1a"}
        return s.node(name, pool, age=age, labels=labels)

    claim = s.node_claim("mixed-x2k", "mixed-1", age="170h", expireAfter="168h", terminationGracePeriod="1h")
    claim["metadata"]["deletionTimestamp"] = s.ago("1h")
    return s.simulate(
        s.policy(expireAfter="168h", terminationGracePeriod="4h", budgets=[{"nodes": "1"}]),
        [machine(f"web-{n}", "web", age) for n, age in enumerate(("167h", "166h", "165h", "164h"), 1)],
        machine("mixed-1", None, "170h")
        | {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}},
        claim,
        s.node("spare", None, cpu=32, labels={"node.kubernetes.io/instance-type": HOSTILE}),
        s.pod("api-7d9f", "web-1", app="api", cpu="500m", start_after="12s"),
        s.pod("cart-5c6b", "web-1", app="cart", cpu="250m", stop_after="8s", start_after="20s"),
        s.pod("search-84fd", "web-1", app="search", cpu=1, grace=60, stop_after="41s", start_after="55s"),
        s.pod("mailer-6f77", "web-1", app="mailer", stop_after="3s", start_after="6s"),
        s.pod("report-x2k", "web-1", app="report", grace=90, annotations=DO_NOT_DISRUPT, start_after="25s"),
        s.pod("cache-1", "web-2", app="cache", cpu=2),
        s.pod("ledger-0", "web-3", app="ledger", cpu=1),
        # It lands after the deadline, which is the one way to outlast the simulated Karpenter.
        s.apply("0s", s.pod("batch-9", "mixed-1", app="batch", annotations=DO_NOT_DISRUPT)),
        s.pdb("api", minAvailable=1),
        s.pdb("ledger", minAvailable=1),
        s.annotate("0s", "mixed-1", {"drainlog.dev/hold": "true"}),
        s.drain("10m", "spare", HOSTILE),
        duration="6h",
    )
