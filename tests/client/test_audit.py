"""The audit, on a model of a host that feeds a GPU's queue and waits for it after each step."""

from convtune.client.audit import STEPS_TO_DECIDE, Audit
from convtune.client.balance import HOOK_US, Sighting
from convtune.client.verdicts import Times, Timing

READ_LOSS = None


def layers(name, count, stock_us, tuned_us):
    stock, tuned = Timing(gpu_us=stock_us, host_us=20), Timing(gpu_us=tuned_us, host_us=80)
    return [(name, Times(stock=stock, tuned=tuned))] * count


class Job:
    def __init__(self, calls, other_host_us):
        self.audit, self.benched = Audit(), set()
        self.calls, self._other_host_us = calls, other_host_us
        self._host_us = 0.0

    def run(self, steps=STEPS_TO_DECIDE):
        """The findings, as their losers and whether the hook pays."""
        findings = [self._step() for _ in range(steps)]
        return [(set(finding.losers), finding.hook_pays) for finding in findings if finding]

    def _step(self):
        finding, gpu_us = self.audit.begin_step(self._host_us / 1e6), self._host_us
        self.benched |= self.audit.benched
        for call in self.calls:
            if call is READ_LOSS:
                self._host_us = max(self._host_us, gpu_us)
                continue
            name, times = call
            self._host_us += self._other_host_us + HOOK_US
            if self.audit.sampling:
                winners = {name: times} if name else {}
                idle = gpu_us <= self._host_us
                self.audit.calls.append(Sighting(self._host_us / 1e6, idle, winners))
            side = times.tuned if name and name not in self.audit.benched else times.stock
            self._host_us += side.host_us
            gpu_us = max(gpu_us, self._host_us) + side.gpu_us
        self._host_us = max(self._host_us, gpu_us)
        return finding


def test_ties_stay_and_stock_never_runs_while_the_gpu_hides_the_host():
    job = Job(layers("tie", 100, 400, 400), other_host_us=100)
    assert (job.run(), job.benched, job.audit.sampling) == ([], set(), False)


def test_no_gain_on_the_gpu_helps_a_step_that_the_host_paces():
    job = Job(layers("gain", 100, 100, 10), other_host_us=200)
    assert [pays for _, pays in job.run()] == [False]


def test_a_hook_with_no_winners_goes_only_where_it_is_felt():
    calls = layers(None, 100, 300, 300)
    assert Job(calls, other_host_us=100).run() == []
    assert Job(calls, other_host_us=400).run() == [(set(), False)]


def test_winners_stay_whose_own_gain_has_left_the_gpu_idle():
    job = Job(layers("gain", 100, 400, 100), other_host_us=100)
    assert job.run(3 * STEPS_TO_DECIDE) == [(set(), True)]
    assert job.audit.benched == set()


def test_only_the_marginal_winners_go_where_the_rest_pay_for_the_hook():
    job = Job(layers("tie", 50, 10, 10) + layers("gain", 50, 900, 400), other_host_us=100)
    assert job.run() == [({"tie"}, True)]


def test_reading_the_loss_does_not_make_the_forward_pass_look_bound_by_the_host():
    half = layers("tie", 100, 400, 400)
    job = Job([*half, READ_LOSS, *half], other_host_us=100)
    assert (job.run(), job.benched) == ([], set())


def test_a_job_that_becomes_bound_by_the_host_is_noticed_later():
    job = Job(layers("tie", 100, 400, 400), other_host_us=100)
    assert job.run() == []
    job.calls = layers("tie", 100, 10, 10)
    assert [pays for _, pays in job.run(1000 + STEPS_TO_DECIDE)] == [False]
