"""river, record by record, as an exactly-once Quix Streams application."""

from job import BOOTSTRAP, CONFIG, INPUT, NAME, OUTPUT
from models import river_one
from quixstreams import Application

app = Application(
    broker_address=BOOTSTRAP,
    consumer_group=NAME,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1.0,  # rare enough to cost little, and frequent enough to be timed
    consumer_extra_config={"fetch.queue.backoff.ms": 5},
    producer_extra_config={"linger.ms": 100, "retry.backoff.ms": 5},
    state_dir=CONFIG.with_suffix(".state"),
    loglevel="WARNING",
)
app.dataframe(app.topic(INPUT)).apply(river_one()).to_topic(app.topic(OUTPUT))
app.run()
