"""The peers of `real_events.py`, untuned and on one thread. Each answers the rows from `first` on.

They need `pip install lightgbm vowpalwabbit`.
"""

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from vowpalwabbit import Workspace

SHARE_HALF_LIVES = (3, 30, 1e9)  # in a key's labels
NUMBER_BINS = 16


def seconds_of(column):
    return (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


def labels_known(rows, stream):
    """For each row, how many of the first rows' labels have arrived when it is predicted."""
    if stream.delay == "0":
        return np.arange(len(rows))
    times = seconds_of(rows["time"]).cummax().to_numpy()
    delay = pd.Timedelta(stream.delay.replace("d", "D")).total_seconds()
    return times.searchsorted(times - delay, side="right")


def fitted_twice(rows, stream, first, fit_and_answer):
    """Fit at the first scored row and halfway from there, on the labels known by then."""
    known = labels_known(rows, stream)
    middle = (first + len(rows)) // 2
    parts = (slice(first, middle), slice(middle, None))
    return np.concatenate([fit_and_answer(slice(known[part.start]), part) for part in parts])


def hand_made_features(rows, stream):
    """The raw fields, the calendar, and each key's count, gap and label shares."""
    seconds = seconds_of(rows["time"])
    table = {name: rows[name].astype(float) for name in stream.numbers}
    table |= {name: rows[name].astype("category") for name in stream.categories}
    table["hour of time"] = seconds // 3600 % 24
    table["weekday of time"] = seconds // 86400 % 7
    if stream.due:
        table["days until due"] = seconds_of(rows[stream.due]) // 86400 - seconds // 86400
    known = labels_known(rows, stream)
    positive = (rows["label"] == "1").astype(float)
    for fields in stream.keys:
        key = rows.groupby(fields.split()).ngroup()
        table[f"{fields} count"] = key.groupby(key).cumcount()
        table[f"{fields} gap"] = seconds.groupby(key).diff()
        asking = pd.DataFrame({"key": key, "known": known})
        for half_life in SHARE_HALF_LIVES:
            shares = positive.groupby(key).ewm(halflife=half_life).mean().droplevel(0).sort_index()
            learned = pd.DataFrame({"key": key, "known": rows.index + 1, "share": shares})
            latest = pd.merge_asof(asking, learned, on="known", by="key")
            table[f"{fields} share {half_life}"] = latest["share"]
    return pd.DataFrame(table)


def trees(rows, stream, first):
    table = hand_made_features(rows, stream)

    def fit_and_answer(known, asked):
        # The small steps and the penalty keep a very rare class's leaves from diverging.
        model = LGBMClassifier(
            n_estimators=300, learning_rate=0.03, reg_lambda=10, n_jobs=1, verbose=-1
        )
        model.fit(table[known], rows["label"][known] == "1")
        return model.predict_proba(table[asked])[:, 1]

    return fitted_twice(rows, stream, first, fit_and_answer)


def svm(rows, stream, first):
    def fit_and_answer(known, asked):
        encoders = [(OneHotEncoder(handle_unknown="ignore"), [name]) for name in stream.categories]
        if stream.text:
            encoders += [
                (TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True), stream.text),
                (TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)), stream.text),
            ]
        learned = hstack([each.fit_transform(rows[known][name]) for each, name in encoders])
        later = hstack([each.transform(rows[asked][name]) for each, name in encoders])
        return LinearSVC(random_state=0).fit(learned, rows["label"][known]).predict(later)

    return fitted_twice(rows, stream, first, fit_and_answer)


def vowpal_wabbit(rows, stream, first, *, pairs):
    """Online logistic regression on the raw fields, with keys as categories and numbers in bins."""
    columns = [pd.factorize(rows[name])[0] for name in stream.categories]
    for name in stream.numbers:
        numbers = rows[name].astype(float)
        edges = np.quantile(numbers[:first], np.arange(1, NUMBER_BINS) / NUMBER_BINS)
        columns.append(edges.searchsorted(numbers))
    examples = pd.Series("|f", rows.index)
    for at, codes in enumerate(columns):
        examples += f" {at}=" + pd.Series(codes).astype(str)
    if stream.text:
        examples += " " + rows[stream.text].str.replace(r"\W+", " ", regex=True)
    examples = examples.tolist()
    codes, classes = pd.factorize(rows["label"])
    is_binary = len(classes) == 2
    labels = np.where(rows["label"] == "1", 1, -1) if is_binary else codes + 1
    options = "--loss_function logistic -b 24 --quiet"
    options += "" if is_binary else f" --oaa {len(classes)}"
    model = Workspace(options + (" -q ff" if pairs else ""))
    answers = []
    learned = 0
    for row, known in enumerate(labels_known(rows, stream)[first:], first):
        for earlier in range(learned, known):
            model.learn(f"{labels[earlier]} {examples[earlier]}")
        learned = known
        answers.append(model.predict(examples[row]))
    model.finish()
    return answers if is_binary else classes[np.array(answers) - 1].to_numpy()
