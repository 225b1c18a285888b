"""What the Python API makes of a stream, one record at a time."""

from stream_nb import NaiveBayes


def one_by_one(records, features, mode="classic"):
    """Each record's prediction, probabilities and model version."""
    model, learned, expected = NaiveBayes(features, mode=mode), 0, []
    for record in records:
        expected.append((model.predict_one(record), model.predict_proba_one(record), learned))
        if "label" in record:
            model.learn_one(record, record["label"])
            learned += 1
    return expected


def essence(predictions):
    return [(p["prediction"], p["probabilities"], p["model_version"]) for p in predictions]
