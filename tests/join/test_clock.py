import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.late_streams import HOUR, START

from stream_nb.join.clock import BURST, ReadAhead, RecordClock

SLACK, NOW = 60_000, START + 10_000 * HOUR


@st.composite
def bursts(draw):
    """Rising times, the same with one burst, which records that is, and some cuts."""
    count, gap = draw(st.sampled_from([1500, 6000])), draw(st.sampled_from([1000, 5 * SLACK]))
    true = START + np.arange(count) * gap
    size = draw(st.sampled_from([1, 2, 10, 500]))
    first = draw(st.sampled_from([0, 1, count - size - 1, count - size]) | st.integers(0, 1000))
    wrong, stamps = np.zeros(count, bool), true.copy()
    wrong[first : first + size] = True
    error = draw(st.sampled_from([-100, 100, 1000])) * HOUR
    stamps[wrong] = draw(st.sampled_from([true[wrong] + error, true[first] + error, -1, 2**63 - 1]))
    near = st.integers(first - 2, first + size + 2) | st.integers(0, count)
    cuts = sorted(cut for cut in draw(st.sets(near, max_size=6)) if 0 < cut < count)
    return true, stamps, wrong, cuts


@given(bursts())
def test_reading_ahead_moves_only_the_burst_wherever_the_reads_end(case):
    true, stamps, wrong, cuts = case
    ahead = ReadAhead(SLACK, NOW)
    parts = [ahead.read(part) for part in np.split(stamps, cuts)]
    times = np.concatenate([*parts, ahead.read(stamps[:0], last=True)])
    assert (times == ReadAhead(SLACK, NOW).read(stamps, last=True)).all()
    assert (times[~wrong] == true[~wrong]).all()
    assert (np.diff(times) >= 0).all()


@given(bursts())
def test_a_workers_clock_never_runs_ahead_and_moves_only_the_burst(case):
    true, stamps, wrong, cuts = case
    clock = RecordClock(SLACK)
    for rows in np.split(np.arange(len(true)), cuts):
        times = clock.read(stamps[rows], NOW)
        assert (times == true[rows])[~wrong[rows]].all()
        if not wrong[: rows[-1] + 1].all():  # else the horizon does not trust it yet
            assert clock.reached <= true[rows[-1]]


@pytest.mark.parametrize("jump", [5 * HOUR, -5 * HOUR])
def test_a_gap_or_a_backfill_is_believed_once_it_lasts(jump):
    stamps = START + np.arange(5000) * 1000
    stamps[3000:] += jump
    assert (ReadAhead(SLACK, NOW).read(stamps, last=True) == stamps).all()
    clock = RecordClock(SLACK)
    clock.read(stamps[: 3000 + BURST], NOW)
    assert clock.reached == stamps[2999]
    clock.read(stamps[3000 + BURST :], NOW)
    assert clock.reached == stamps[-2]


def test_the_wall_clock_confirms_a_gap_at_once():
    clock = RecordClock(SLACK)
    clock.read(np.array([START, START + 1, NOW - 9, NOW - 8]), NOW)
    assert clock.reached == NOW - 9
