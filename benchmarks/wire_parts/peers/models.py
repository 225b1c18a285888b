"""The peers' models: predict, then learn. Each imports only its own library."""

import json

from job import NUMBERS, TEXTS

ELEC2_CLASSES = ["DOWN", "UP"]  # partial_fit must be told them beforehand


def prediction(probabilities, label):
    best = max(probabilities, key=probabilities.get, default=None)
    return {"prediction": best, "probabilities": probabilities, "label": label}


def river_one():
    """From a record to its prediction."""
    from river import feature_extraction, naive_bayes

    if TEXTS:
        # Called directly, since a pipeline would split each text twice.
        features = feature_extraction.BagOfWords(on=TEXTS[0]).transform_one
        model = naive_bayes.MultinomialNB()
    else:
        model = naive_bayes.GaussianNB()

        def features(record):
            return {name: record[name] for name in NUMBERS}

    def answer(record):
        x, label = features(record), record.get("label")
        probabilities = model.predict_proba_one(x)
        if label is not None:
            label = str(label)
            model.learn_one(x, label)
        return prediction(probabilities, label)

    return answer


def river():
    from msgspec.json import decode, encode

    answer = river_one()
    return lambda values: (encode(answer(decode(value))) for value in values)


def learn_many():
    import pandas as pd
    from river.naive_bayes import GaussianNB

    model = GaussianNB()

    def predict(rows):
        frame = model.predict_proba_many(pd.DataFrame(rows, columns=NUMBERS))
        return list(frame.columns), frame.to_numpy()

    def learn(rows, labels):
        model.learn_many(pd.DataFrame(rows, columns=NUMBERS), pd.Series(labels))

    return _mini_batches(predict, learn)


def partial_fit():
    from sklearn.naive_bayes import GaussianNB

    model = GaussianNB()
    return _mini_batches(
        lambda rows: (ELEC2_CLASSES, model.predict_proba(rows)),
        lambda rows, labels: model.partial_fit(rows, labels, classes=ELEC2_CLASSES),
    )


def _mini_batches(predict, learn):
    import numpy as np

    fitted = False

    def answer(values):
        nonlocal fitted
        records = [json.loads(value) for value in values]
        rows = np.array([[record[name] for name in NUMBERS] for record in records], float)
        labels = [record["label"] for record in records]
        classes, probabilities = predict(rows) if fitted else ([], np.empty((len(rows), 0)))
        learn(rows, labels)
        fitted = True
        return [
            json.dumps(prediction(dict(zip(classes, row, strict=True)), label))
            for row, label in zip(probabilities.tolist(), labels, strict=True)
        ]

    return answer
