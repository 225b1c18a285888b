"""`stream-nb create-topics`: the label topics and the service's own, ahead of `serve`."""

from contextlib import closing
from typing import Annotated

import typer

from stream_nb.errors import InputError

from ..runtime.logs import configure_logs
from .options import ConfigFile


def create_topics(
    config_file: ConfigFile,
    inputs: Annotated[
        bool, typer.Option("--inputs", help="Also create missing inputs, with one partition each.")
    ] = False,
) -> None:
    """Create the config's label topics and the service's own. Existing ones stay as they are."""
    from ..config.loading import load_config
    from ..kafka.connect import connect
    from ..kafka.service_topics import create_event_topics, create_label_topics, prepare_topics

    configure_logs("warning")
    config = load_config(config_file)
    if not config.topics.inputs:
        raise InputError(f'{config_file}: topics.inputs is needed: inputs = ["events"]')
    with closing(connect(config.kafka)) as cluster:
        topics = [*config.inputs, *config.own_topics]
        missing = [topic for topic in topics if cluster.partition_count(topic) is None]
        try:
            if inputs:
                create_event_topics(cluster, config)
            create_label_topics(cluster, config)
            prepare_topics(cluster, config)
        finally:
            created = {topic: n for topic in missing if (n := cluster.partition_count(topic))}
            for topic, partitions in created.items():
                print(f"created {topic} with {partitions} partition(s)")
    if not created:
        print("Every topic exists already.")
