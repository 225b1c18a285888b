"""A real model and monitor behind the real HTTP server, with no Kafka."""

import http.client
import json
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from stream_nb.consumers.config.service import Config
from stream_nb.consumers.metrics.monitor import Monitor
from stream_nb.consumers.metrics.settling import Settling
from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.decisions import DecisionSettings
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.pipeline import Pipeline
from stream_nb.records.messages import NO_MESSAGES
from stream_nb.records.schema import Schema
from stream_nb.scoring.outcomes import mark_predictions
from stream_nb.step_result import Scored, StepResult
from stream_nb.warm_up import FEWEST_LEARNED
from support.streams import as_messages


class Monitored:
    def __init__(self, features, name="shop", joining=False, goal=None, **decisions):
        self.now = 1_700_000_000.0
        self.url = None
        labels = {"wait": "1h"} if joining else None
        config = Config(
            name="m", features=features, labels=labels, decisions=decisions, goal=goal or {}
        )
        # A copy is not validated, so the name may be one that no topic could have.
        self.config = config.model_copy(update={"name": name})
        self.monitor = Monitor(self.config, lambda: self.now)
        self.monitor._settling = Settling(config, FEWEST_LEARNED)  # so that every label is judged
        self._schema = Schema.parse(features)
        self._decisions = DecisionSettings(**decisions)
        self.forget()

    def forget(self):
        self._model = Model(self._schema, ModelSettings(mode="classic"))

    def step(self, records, timestamps=None):
        classifier = DecidingModel(self._model, self._decisions)
        pipeline = Pipeline(Decoder(self._schema, RecordFields()), classifier)
        result = pipeline.process(as_messages(records, times=timestamps), 0)
        self.monitor.committed(result)
        self.monitor.model(self._model)
        return result

    def score_late(self, records):
        """As if their labels had come late."""
        classifier = DecidingModel(self._model, self._decisions)
        pipeline = Pipeline(Decoder(self._schema, RecordFields()), classifier)
        scored = pipeline.process(as_messages(records), 0).scored
        self.report(scored=[replace(part, basis="as_served") for part in scored])

    def report(self, **parts):
        """A step without records."""
        self.monitor.committed(StepResult({}, NO_MESSAGES.times, **parts))

    def drift(self, alarms, scores):
        batch = Decoder(self._schema, RecordFields()).decode(NO_MESSAGES).batch
        scored = Scored(
            "on_arrival",
            batch,
            self._model.predict(batch),
            mark_predictions(batch, [], batch.labels),
            alarms,
        )
        self.report(scored=[scored], feature_scores=scores)

    def get(self, path, host=None):
        with closing(http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=30)) as client:
            client.request("GET", path, headers={} if host is None else {"Host": host})
            response = client.getresponse()
            return response.status, response.read().decode(), response.headers

    def series(self, name, *labels):
        """One metric's values by these labels, which must tell its series apart."""
        pairs = [
            (tuple(sample.labels[label] for label in labels), sample.value)
            for family in text_string_to_metric_families(self.get("/metrics")[1])
            for sample in family.samples
            if sample.name == f"streamnb_{name}"
        ]
        assert len(dict(pairs)) == len(pairs), pairs
        return {key[0] if len(key) == 1 else key: value for key, value in pairs}

    def value(self, name):
        return self.series(name).get(())

    def live(self):
        return json.loads(self.get("/live.json")[1])
