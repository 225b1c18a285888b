"""A real model and monitor behind the real HTTP server, with no Kafka."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

from stream_nb.consumers.monitoring.monitor import Monitor
from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.model.decisions import DecisionSettings, run_and_decide
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.records.schema import Schema


class Monitored:
    def __init__(self, features, name="shop", joining=False, **decisions):
        self.now = 1_700_000_000.0
        self.url = None
        self.monitor = Monitor(name, list(features), clock=lambda: self.now, joining=joining)
        self._schema = Schema.parse(features)
        self._decisions = DecisionSettings(**decisions)
        self.forget()

    def forget(self):
        self._model = Model(self._schema, ModelSettings(mode="classic"))

    def step(self, records, timestamps=None):
        messages = [json.dumps(r).encode() if isinstance(r, dict) else r for r in records]
        decoded = Decoder(self._schema, RecordFields()).decode(messages)
        scores = run_and_decide(self._model, self._decisions, decoded.batch)
        self.monitor.committed(decoded, scores, np.array(timestamps or [-1] * len(records)))
        self.monitor.model(self._model)
        return scores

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
