"""On either client, calls end in time when the broker hangs or dies."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support.topics import wait_for

from stream_nb.consumers.kafka.port import KafkaTroubleError, Position

WRITERS = 10  # enough that one is caught in each of a commit's requests


def test_an_unanswered_question_about_offsets_is_an_error(frail_benches, frail_broker, impatient):
    partitions = {bench: bench.topic() for bench in frail_benches}
    with frail_broker.paused(), impatient():
        for bench, partition in partitions.items():
            for at in ("earliest", 0):
                with pytest.raises(KafkaTroubleError):
                    bench.cluster.offsets([partition], at)


def test_commits_end_in_time_and_none_is_left_open_when_the_broker_dies(
    frail_benches, frail_broker, impatient
):
    sources, have_committed = {bench: bench.topic() for bench in frail_benches}, set()

    def commit_until_it_fails(writer, source, assignment):
        with closing(writer):
            while True:
                writer.begin()
                writer.send(source.topic, None, b"output")
                writer.commit({source: 0}, assignment)
                have_committed.add(writer)

    members = {bench: bench.member(source) for bench, source in sources.items()}
    jobs = []
    for bench, source in sources.items():
        assignment = bench.assignment(members[bench])
        writers = [bench.cluster.writer(f"{bench.name}-{number}") for number in range(WRITERS)]
        jobs += [(bench.closed_later(writer), source, assignment) for writer in writers]
    # Not waited for: after a failed assertion, closing the writers is what ends its threads.
    pool = ThreadPoolExecutor(len(jobs))
    outcomes = [pool.submit(commit_until_it_fails, *job) for job in jobs]
    pool.shutdown(wait=False)
    wait_for(lambda: len(have_committed) == len(jobs), "a commit from each")
    with impatient(), frail_broker.killed():
        for outcome in outcomes:
            assert isinstance(outcome.exception(40), KafkaTroubleError)

    for bench, source in sources.items():
        cluster = bench.connect()
        for number in range(WRITERS):
            cluster.writer(f"{bench.name}-{number}").close()
        assert cluster.committed_positions(bench.name, [source]) == {source: Position(0)}
