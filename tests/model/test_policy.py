from drainlog.model.policy import KARPENTER_REASONS, Budget, Reason, Settings, Share


def test_a_budget_that_names_no_reasons_also_limits_one_that_is_added_later():
    [default] = Settings().budgets
    assert default.covers("Later")
    assert not Budget(Share(1), KARPENTER_REASONS).covers("Later")
    assert not Budget(Share(1), KARPENTER_REASONS).covers(Reason.EXPIRED)
