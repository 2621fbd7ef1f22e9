import pytest
import yaml

from drainlog.errors import BadInput
from drainlog.manifests.files import parse_documents
from drainlog.manifests.objects import fact_of
from drainlog.manifests.policy import load_policies, policy_of
from drainlog.model import names
from drainlog.model.facts import Kind
from drainlog.model.policy import KARPENTER_REASONS, Budget, Mode, Reason, Settings, Share, Window
from drainlog.model.scheduling import Requirement
from drainlog.model.units import DAY, HOUR, MINUTE

POLICY = "apiVersion: drainlog.dev/v1alpha1\nkind: DisruptionPolicy\nmetadata: {name: web}\nspec: {%s}\n"
POOL = "apiVersion: karpenter.sh/v1\nkind: NodePool\nmetadata: {name: web}\nspec: {%s}\nstatus: {nodes: 1}\n"
WEB = "nodeSelector: {matchLabels: {pool: web}}, "


def from_file(text):
    [document] = parse_documents(text, "policy.yaml")
    return policy_of(document)


def test_defaults_and_the_selector_of_every_node():
    policy = from_file(POLICY % "nodeSelector: {}")
    assert (policy.uid, policy.selector) == ("file:DisruptionPolicy/web", ())
    assert (policy.settings, policy.given) == (Settings(), ())


def test_a_policy_that_names_a_pool_says_what_it_gave():
    policy = from_file(POLICY % "nodePool: mixed, expireAfter: Never, enforceExpireAfter: no")
    assert policy.selector == (Requirement(names.NODE_POOL, "In", ("mixed",)),)
    assert (policy.node_pool, policy.given) == ("mixed", ("expire_after", "enforce_expire_after"))


def test_values_as_people_write_them():
    spec = """expireAfter: 7d, minDrainTime: 0, minSavings: 2.5%, maxDisrupted: 3, spotToSpot: no,
      terminationGracePeriodByReason: {Underutilized: Never},
      budgets: [{nodes: 0, reasons: [Drifted], schedule: 0 8 * * mon-fri, duration: 10h, timeZone: Europe/Oslo},
                {}, {reasons: []}],
      desiredNode: {matchLabels: {image: 1.10}, kubeletVersion: 1.30},
      repair: [{condition: Ready, status: False, after: 30m}],
      offerings: [{instanceType: m5, price: 0.10, allocatable: {cpu: 0.5}}]"""
    settings = from_file(POLICY % (WEB + spec)).settings
    assert (settings.expire_after, settings.min_drain_time, settings.min_savings) == (7 * DAY, 0, 2500)
    assert (settings.max_disrupted, settings.spot_to_spot) == (Share(3), False)
    assert settings.termination_grace_period_by_reason == {Reason.UNDERUTILIZED: None}
    assert settings.budgets == (
        Budget(Share(0), (Reason.DRIFTED,), Window("0 8 * * mon-fri", 10 * HOUR, "Europe/Oslo")),
        Budget(Share(10, True)),
        Budget(Share(10, True), ()),
    )
    assert (settings.desired_node.selector[0].values, settings.desired_node.kubelet_version) == (("1.10",), "v1.30")
    assert settings.repair[0].status == "False"
    assert (settings.offerings[0].price, settings.offerings[0].allocatable) == (100_000, {"cpu": 500, "pods": 110})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("expiresAfter: 1h", "unknown field spec.expiresAfter. Did you mean expireAfter?"),
        ("expireAfter: 168", "spec.expireAfter: '168' is not a duration"),
        ("expireAfter: -1h", "is negative"),
        ("minDrainTime: Never", "spec.minDrainTime: it cannot be Never"),
        ("mode: manage", "Did you mean Manage?"),
        ("nodePool: web", "both nodeSelector and nodePool"),
        ("terminationGracePeriodByReason: {Drift: 1h}", "Did you mean Drifted?"),
        ("budgets: {nodes: 1}", "Write a list"),
        ("budgets: [null]", "has an empty item"),
        ("budgets: [{nodes: 101%}]", "spec.budgets[0].nodes"),
        ("budgets: [{reasons: [Manual]}]", "spec.budgets[0].reasons"),
        ("budgets: [{schedule: '@daily'}]", "spec.budgets[0].duration is missing"),
        ("budgets: [{schedule: 0 0 8 * * *, duration: 1h}]", "not a cron schedule"),
        ("budgets: [{schedule: 0 0 32 * *, duration: 1h}]", "bad day-of-month"),
        ("budgets: [{schedule: '@daily', duration: 1h, timeZone: Europe/Olso}]", "Did you mean Europe/Oslo?"),
        ("repair: [{condition: Ready, status: 'True', after: 1m}]", "every healthy node"),
        ("provider: {type: Webhook}", "spec.provider.url is missing"),
        ("provider: {type: Webhook, url: 'ftp://machines.example'}", "not an http"),
        ("provider: {type: Webhook, url: 'https://me:hunter2@machines.example'}", "no credentials"),
        ("provider: {type: Webhook, url: 'https://machines.example?key=hunter2'}", "no credentials"),
        ("offerings: [{instanceType: a, allocatable: {memory: 15GB}}]", "allocatable.memory: '15GB' is not a quantity"),
    ],
)
def test_a_bad_value_raises_in_a_file_and_is_reported_in_the_cluster(spec, message):
    text = POLICY % (WEB + spec)
    fact = fact_of(Kind.POLICY, yaml.safe_load(text))
    assert message in fact.error
    assert "hunter2" not in repr(fact)
    assert (fact.selector, fact.settings.mode) == ((Requirement("pool", "In", ("web",)),), Mode.OBSERVE)
    with pytest.raises(BadInput) as raised:
        from_file(text)
    assert str(raised.value) == f"policy.yaml: DisruptionPolicy web: {fact.error}"


@pytest.mark.parametrize("spec", ["", "nodeSelector: {pool: web}", "nodeSelector: {matchLabels: {pool: [web]}}"])
def test_an_unreadable_selector_selects_nothing(spec):
    fact = fact_of(Kind.POLICY, yaml.safe_load(POLICY % spec))
    assert fact.selector is None
    assert "spec.nodeSelector" in fact.error


def test_a_node_pool_keeps_karpenters_defaults():
    settings = from_file(POOL % "weight: 1, template: {spec: {nodeClassRef: {name: a}, startupTaints: []}}").settings
    assert (settings.expire_after, settings.consolidate_after, settings.termination_grace_period) == (
        720 * HOUR,
        0,
        None,
    )
    assert settings.budgets == (Budget(Share(10, True), KARPENTER_REASONS),)


def test_a_node_pools_extras_come_from_fields_or_annotations():
    spec = "disruption: {consolidationGracePeriod: 5m}, template: {spec: {enforceExpireAfter: true}}"
    annotations = {"drainlog.dev/consolidation-grace-period": "5m", "drainlog.dev/enforce-expire-after": "true"}
    settings = fact_of(Kind.NODE_POOL, {"metadata": {"name": "web", "annotations": annotations}}).settings
    assert settings == from_file(POOL % spec).settings
    assert (settings.consolidation_grace_period, settings.enforce_expire_after) == (5 * MINUTE, True)


@pytest.mark.parametrize(
    ("disruption", "nodes"),
    [("later: 1", Share(10, True)), ("budgets: [{schedule: a b c d e, duration: 1h}]", Share(0))],
)
def test_a_node_pool_is_read_strictly_only_from_a_file(disruption, nodes):
    text = POOL % f"disruption: {{{disruption}}}"
    fact = fact_of(Kind.NODE_POOL, yaml.safe_load(text))
    assert (fact.error, fact.settings.budgets) == ("", (Budget(nodes, KARPENTER_REASONS),))
    with pytest.raises(BadInput, match=r"NodePool web: .*spec\.disruption"):
        from_file(text)


def test_a_v1beta1_node_pool_and_its_leftovers_are_read_with_a_notice(tmp_path):
    def load(text):
        (tmp_path / "a.yaml").write_text(text)
        return load_policies([tmp_path])

    old = "disruption: {consolidationPolicy: WhenUnderutilized, expireAfter: 7d}, template: {spec: {kubelet: {}}}"
    converted, [notice] = load((POOL % old).replace("/v1", "/v1beta1"))
    assert "is read with the meanings of karpenter.sh/v1" in notice
    assert (converted, []) == load(POOL % "template: {spec: {expireAfter: 7d}}")
    leftover, [notice] = load(POOL % "template: {spec: {expireAfter: 7d, kubelet: {maxPods: 50}}}")
    assert leftover == converted and "passed over spec.template.spec.kubelet" in notice


def test_other_kinds_are_passed_over_with_a_notice(tmp_path):
    (tmp_path / "a.yaml").write_text("---\n".join([POLICY % WEB, POOL % "", "kind: ConfigMap\n"]))
    policies, [notice] = load_policies([tmp_path])
    assert [policy.uid for policy in policies] == ["file:DisruptionPolicy/web", "file:NodePool/web"]
    assert "1 ConfigMap" in notice


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no DisruptionPolicy"),
        ("kind: Pod", "only 1 Pod"),
        ("spec: {}", "has no kind"),
        (POLICY % WEB + "---\n" + POLICY % WEB, r"a.yaml:6: DisruptionPolicy web is also at .*a.yaml:1"),
        ((POLICY % WEB).replace("DisruptionPolicy", "DisruptionPolcy"), "Did you mean DisruptionPolicy"),
        ((POOL % "").replace("/v1", "/v1alpha5"), "Write karpenter.sh/v1"),
        (POOL % "disruption: {expireAfter: 1h}", "has moved.*spec.template.spec.expireAfter"),
        (POLICY % WEB + "expireAfter: 1h", "unknown field expireAfter"),
    ],
)
def test_a_bad_policy_file(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(text)
    with pytest.raises(BadInput, match=message):
        load_policies([tmp_path / "a.yaml"])
