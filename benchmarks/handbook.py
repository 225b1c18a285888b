"""The Fraud Detection Handbook's test, on the predictions of a replay or of the service.

Usage: python benchmarks/handbook.py PAYMENTS.csv.gz PREDICTIONS.jsonl [FIRST_DAY]

The payments have the columns id, time, customer and label. The test week begins on FIRST_DAY, by
default 2018-08-08. Each day leaves out the cards that would be blocked by then: those with a fraud
from 14 days before the week until 8 days before that day.
"""

import json
import sys

import pandas as pd
from sklearn.metrics import average_precision_score


def tested_payments(payments: pd.DataFrame, first_day: pd.Timestamp) -> pd.DataFrame:
    day = (pd.to_datetime(payments["time"], utc=True) - first_day).dt.days
    frauds = (payments["label"] == "fraud") & (day >= -14)
    first_fraud = payments["customer"].map(day[frauds].groupby(payments["customer"]).min())
    return payments[day.between(0, 6) & ~(first_fraud <= day - 8)]


def main(payments: str, predictions: str, first_day: str = "2018-08-08") -> None:
    tested = tested_payments(pd.read_csv(payments), pd.Timestamp(first_day, tz="UTC"))
    with open(predictions) as lines:
        served = {str(p["id"]): p["probabilities"].get("fraud", 0) for p in map(json.loads, lines)}
    is_fraud = tested["label"] == "fraud"
    score = average_precision_score(is_fraud, [served[str(each)] for each in tested["id"]])
    print(f"{len(tested):,} payments, {is_fraud.sum()} frauds, average precision {score:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
