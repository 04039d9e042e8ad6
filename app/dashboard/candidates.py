"""A run's candidates, sorted out for its page: who won, why, and what became of the rest."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from convtune.app.dashboard.wording import counted, duration, times
from convtune.app.reasons import in_words
from convtune.app.units import size
from convtune.tuner.core.algorithm import runs_on_cudnn_alone
from convtune.tuner.core.results import ProfileResult, Status
from convtune.tuner.operations.convolution.classic import WINOGRAD_NONFUSED
from convtune.tuner.search.run import Run
from convtune.tuner.search.selection import TIE_FRACTION, time_of

# A bar ends at this multiple of the winner's time, or one slow candidate would flatten the rest.
_LEAST_SCALE, _MOST_SCALE = 4, 12


class Bar(NamedTuple):
    """One timed candidate. Lengths are percentages of the chart's width."""

    name: str
    kind: str
    winner: bool
    baseline: bool
    length: float
    cut_off: bool
    whisker: tuple[float, float] | None
    time: str
    spread: str
    relative: str
    workspace: str
    nondeterministic: bool
    reason: str


@dataclass(frozen=True)
class Candidates:
    winner: ProfileResult | None
    why: str
    finalists: list[Bar]
    also_timed: list[Bar]
    statuses: dict[str, int]
    faults: dict[tuple[str, str], list[str]]
    """Names, by status and reason."""
    untimed: dict[tuple[str, str], list[str]]
    winograd_nonfused: list[ProfileResult]


def sort_out(run: Run, winner_name: str | None) -> Candidates:
    ranked = sorted(run.profiles, key=time_of)
    finalists = [p for p in ranked if p.is_valid]
    winner = next((p for p in finalists if p.algorithm.name == winner_name), None)
    faults: dict[tuple[str, str], list[str]] = defaultdict(list)
    untimed: dict[tuple[str, str], list[str]] = defaultdict(list)
    also_timed = []
    statuses = dict.fromkeys(map(str, Status), 0)
    for profile in ranked:
        statuses[profile.status] += 1
        if profile.status in (Status.WRONG_RESULT, Status.FAILED):
            faults[profile.status, in_words(profile.reason)].append(profile.algorithm.name)
        elif profile.elapsed_us is None:
            untimed[profile.status, in_words(profile.reason)].append(profile.algorithm.name)
        elif not profile.is_valid:
            also_timed.append(profile)
    full_us = _full_scale(finalists or also_timed, run.baseline)
    return Candidates(
        winner=winner,
        why=_why(winner, finalists) if winner else "",
        finalists=[_bar(p, full_us, winner, run.baseline) for p in finalists],
        also_timed=[_bar(p, full_us, winner, run.baseline) for p in also_timed],
        statuses={status: number for status, number in statuses.items() if number},
        faults=dict(faults),
        untimed=dict(sorted(untimed.items(), key=lambda item: (item[0][0], -len(item[1])))),
        winograd_nonfused=[p for p in ranked if p.algorithm.name.startswith(WINOGRAD_NONFUSED)],
    )


def _why(winner: ProfileResult, finalists: list[ProfileResult]) -> str:
    rivals = [p for p in finalists if p is not winner]
    if not rivals:
        return "It was the only candidate to reach the final and pass every check."
    rival, field = rivals[0], counted(len(finalists), "checked finalist")
    lead = time_of(rival) / time_of(winner)
    if lead < 1 / (1 + TIE_FRACTION):
        return f"It was the fastest of {field} that the rules allow."
    if lead < 1:
        tie = f"It tied with the fastest of {field}, within {TIE_FRACTION:.0%}"
        return f"{tie}, and {_advantage(winner, rival)}."
    if lead <= 1 + TIE_FRACTION:
        return (
            f"It was the fastest of {field}. The next was within {TIE_FRACTION:.0%}, "
            f"which is a tie, but {_drawback(rival, winner)}."
        )
    margin = f"{lead - 1:.1%} longer" if lead < 2 else f"{times(lead)} as long"
    return f"It was the fastest of {field}. The next took {margin}."


def cudnn_tie(run: Run, best_cudnn: ProfileResult | None) -> str:
    """Why the gain over cuDNN is not measured against its fastest finalist, where it is not."""
    own = [p for p in run.profiles if p.is_valid and runs_on_cudnn_alone(p.algorithm)]
    if best_cudnn is None:
        return ""
    fastest = min(own, key=time_of)
    if not 1 < time_of(best_cudnn) / time_of(fastest) <= 1 + TIE_FRACTION:
        return ""
    return (
        f"The best of cuDNN is {best_cudnn.algorithm.name}, although {fastest.algorithm.name} took "
        f"{duration(fastest.elapsed_us)}: within {TIE_FRACTION:.0%} is a tie, and the first "
        f"{_advantage(best_cudnn, fastest)}."
    )


def _advantage(chosen: ProfileResult, other: ProfileResult) -> str:
    saved = (other.workspace_bytes or 0) - (chosen.workspace_bytes or 0)
    if saved <= 0:
        return "takes the host less time to launch than a classic call"
    return f"needs {size(saved)} less workspace"


def _drawback(other: ProfileResult, chosen: ProfileResult) -> str:
    if (other.workspace_bytes or 0) < (chosen.workspace_bytes or 0):
        return "is a classic call, which takes the host longer to launch"
    return "needs no less workspace"


def _full_scale(ranked: list[ProfileResult], baseline: str | None) -> float:
    if not ranked:
        return 1.0
    best = time_of(ranked[0])
    baseline_us = next((time_of(p) for p in ranked if p.algorithm.name == baseline), 0)
    limit = min(max(_LEAST_SCALE * best, baseline_us), _MOST_SCALE * best)
    return max(min(time_of(ranked[-1]), limit), 2 * best) * 1.04


def _bar(
    profile: ProfileResult, full_us: float, winner: ProfileResult | None, baseline: str | None
) -> Bar:
    elapsed, spread = time_of(profile), profile.spread_us
    length, whisker = 100 * elapsed / full_us, None
    if spread is not None and length <= 100:
        reach = 50 * spread / full_us
        whisker = round(max(length - reach, 0), 2), round(min(length + reach, 100), 2)
    return Bar(
        name=profile.algorithm.name,
        kind=profile.algorithm.kind,
        winner=profile is winner,
        baseline=profile.algorithm.name == baseline,
        length=round(min(length, 100), 1),
        cut_off=length > 100,
        whisker=whisker,
        time=duration(elapsed),
        spread="" if spread is None else duration(spread),
        # Rounded first as a stored speed-up is, or the baseline would show two different figures.
        relative=times(round(elapsed / time_of(winner), 3)) if winner else "",
        workspace=size(profile.workspace_bytes),
        nondeterministic=profile.deterministic is False,
        reason=in_words(profile.reason),
    )
