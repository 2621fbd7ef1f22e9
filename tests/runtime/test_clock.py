from drainlog.runtime.clock import Clock


class Machine:
    wall, elapsed = 1_000_000, 0

    def clock(self):
        return Clock(lambda: self.wall, lambda: self.elapsed)

    def wait(self, duration):
        self.wall, self.elapsed = self.wall + duration, self.elapsed + duration


def test_a_jump_is_ignored_until_it_is_trusted():
    machine = Machine()
    clock = machine.clock()
    machine.wall += 3_600_000
    machine.wait(500)
    assert clock.now() == 1_000_500
    assert not clock.reconcile(skew=0, wall_skew=-3_600_000)
    assert clock.now() == 1_000_500
    assert clock.reconcile(skew=3_600_000, wall_skew=0)
    assert clock.now() == 4_600_500


def test_small_corrections_are_followed_but_never_backwards():
    machine = Machine()
    clock = machine.clock()
    machine.wall += 300
    assert clock.now() == 1_000_300
    machine.wall -= 800
    assert clock.now() == 1_000_300
    machine.wait(1000)
    assert clock.now() == 1_000_500


def test_it_waits_for_a_log_that_is_ahead():
    clock = Machine().clock()
    clock.never_before(2_000_000)
    assert clock.now() == 2_000_000
