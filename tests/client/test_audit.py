from convtune.client.audit import HOOK_US, Audit
from convtune.client.verdicts import Times, Timing

STOCK = Timing(gpu_us=300, host_us=20)
TIE = {"tie": Times(stock=STOCK, tuned=Timing(gpu_us=300, host_us=50))}
GAIN = {"gain": Times(stock=STOCK, tuned=Timing(gpu_us=100, host_us=50))}


def idle(winners, gap_s=1e-4):
    return gap_s, True, winners


def busy(winners):
    return 1e-4, False, winners


def sample(calls, audit=None):
    """The next finding, for steps of 20 ms."""
    audit, now_s = audit or Audit(), 0.0
    audit.skip_step()
    while not (finding := audit.begin_step(now_s)):
        noted_s = now_s
        for gap_s, gpu_is_idle, winners in calls if audit.sampling else []:
            noted_s += gap_s
            audit.note(noted_s, gpu_is_idle, winners)
        now_s += 0.02
    return finding.losers, finding.loss_us_per_step


def test_ties_stay_while_the_gpu_hides_their_host_time():
    assert sample([idle(TIE)] + [busy(TIE)] * 99) == ([], None)


def test_no_gain_on_the_gpu_helps_a_step_that_the_host_paces():
    assert sample([idle(GAIN), busy(GAIN)] * 50 + [idle({})]) == (["gain"], 101 * HOOK_US)


def test_only_the_losers_go_where_the_rest_pay_for_the_hook():
    assert sample([idle(TIE)] * 30 + [busy(GAIN)] * 30) == (["tie"], None)


def test_reading_the_loss_does_not_make_the_forward_pass_look_bound_by_the_host():
    forward = [idle({})] + [busy(GAIN)] * 50
    assert sample([*forward, idle({}, gap_s=0.005), busy({})]) == ([], None)


def test_one_odd_sample_does_not_undo_a_good_balance():
    audit = Audit()
    assert sample([busy(GAIN)] * 50, audit) == ([], None)
    assert not audit.sampling
    assert sample([idle(GAIN)] * 50, audit) == ([], None)
