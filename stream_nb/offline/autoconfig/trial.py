"""The search for a config's features: how to read each whole number, and what to derive.

Every choice starts from its likeliest answer, and another must clearly lower the held-out loss of
a quick stand-in for the model. So where labels are too few to tell, the likeliest answer stands.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from stream_nb.offline.autoconfig import candidates
from stream_nb.offline.autoconfig.candidates import Candidates
from stream_nb.offline.autoconfig.infer import Inference
from stream_nb.offline.autoconfig.integers import as_codes, whole_numbers, with_likeliest_readings
from stream_nb.offline.autoconfig.kinds import Assessment
from stream_nb.offline.autoconfig.screening import Bins, Fit, binned, saving
from stream_nb.offline.autoconfig.trial_records import Key, TrialRecords

MAX_DERIVED = 10
MAX_PAIRED_KEYS = 4
MAX_FITTED = 100  # fields that the stand-in takes into account; the rest just stay
MAX_WHOLE_NUMBERS = 40  # fields whose other reading is tried
CLEARLY = 2.5  # standard errors
_MODEL_ERRORS = 1  # fewer will do for the real model, which makes only a few choices
_MIN_SAVING = 0.001  # of the loss, for a derived feature to be worth its cost
_MIN_RECORDS_PER_CODE = 5  # with fewer, most codes are too rare to learn one by one
# Categories have more freedom than a number, so they must save this many times as much.
_CODES_ADVANTAGE = 1.5


class Trial:
    """One search. `found` is the inference with the choices that have been made so far."""

    def __init__(
        self, found: Inference, records: TrialRecords, progress: Callable[[str], None]
    ) -> None:
        self.found = found
        self._records = records
        self._progress = progress
        self._fit = Fit.of_base_rates(records.targets)
        self._in_use: dict[str, Bins] = {}
        self._tried: Candidates = {}
        self._bins: dict[str, Bins] = {}  # of those that were tried
        self._outcome = ""  # of the check with the real model

    def run(self, other_times: list[str], *, with_history: bool) -> Inference:
        """Return the inference with the best features, and a note on how they were tried."""
        numbers = self._read_whole_numbers()
        if not (numbers or other_times or self.found.time):
            return self.found
        kinds = self.found.features
        plain = [name for name in kinds if kinds[name] != "multinomial"][:MAX_FITTED]
        self._use(self._binned({name: kinds[name] for name in (*plain, *numbers)}))
        if with_history:
            for key in filter(self._is_sparse, self._keys([])):
                # How common a rare code is says more than which one it is.
                self._use(self._derive(candidates.frequency(self.found, self._records, key)))
        if numbers:
            self._progress("trying whole numbers as codes and as measurements")
        for name, measurement in numbers.items():
            self._try_other_reading(name, measurement)
        unexplained = [name for name in numbers if not self._helps(name)]  # they may be ids
        keys = self._keys(unexplained) if with_history else []
        self._try_derived(keys, other_times)
        for name in numbers:
            if self._is_sparse((name,)) and not self._helps(name):
                self.found = _without(self.found, name, "codes, mostly too rare to learn from")
        if keys:
            self._check_with_model()
        if self._tried:
            self._note_outcome()
        return self.found

    def _read_whole_numbers(self) -> dict[str, Assessment]:
        """Give whole numbers their likeliest reading. Return those to try, as measurements."""
        measurements = self.found.assessments
        names = whole_numbers(self.found)
        self.found = with_likeliest_readings(self.found)
        kinds = self.found.features
        codes_first = sorted(filter(kinds.get, names), key=lambda name: kinds[name] == "gaussian")
        return {name: measurements[name] for name in codes_first[:MAX_WHOLE_NUMBERS]}

    def _try_other_reading(self, name: str, measurement: Assessment) -> None:
        """Read codes as a measurement, or the reverse, if that is clearly better."""
        is_codes = self.found.features[name] == "categorical"
        other = measurement if is_codes else as_codes(measurement, self.found.fields[name])
        bins = self._binned({name: other.kind})
        bare = self._fit.without(name)
        own = {name: self._in_use[name]}
        before = bare.improved(own).improved(own)
        after = bare.improved(bins).improved(bins)
        needed = 0 if is_codes else (_CODES_ADVANTAGE - 1) * saving(bare.losses, before.losses)
        if saving(before.losses, after.losses, CLEARLY) > needed:
            self.found = self.found.assessing(name, other)
            self._in_use |= bins
            self._fit = after

    def _try_derived(self, keys: list[Key], other_times: list[str]) -> None:
        """Choose derived features one at a time, by what each adds to those chosen before it."""
        savings = self._savings(self._derive(candidates.of_times(self.found, other_times)))
        best = {}
        for key in keys:
            own = self._try_history(key)
            best[key] = max(own.values(), default=0)
            savings |= own
        promising = sorted(keys, key=lambda key: -best[key])[:MAX_PAIRED_KEYS]
        for key in candidates.paired_keys(self._records, promising):
            savings |= self._try_history(key)
        while len(self._tried.keys() & self._in_use.keys()) < MAX_DERIVED:
            least = _MIN_SAVING * self._fit.losses.sum()
            # What saves too little now will seldom save more beside further features.
            left = [name for name, saved in savings.items() if saved > least]
            clear = (
                name
                for name in sorted(left, key=lambda name: -savings[name])
                if name not in self._in_use and self._saving(name, self._bins[name], CLEARLY) > 0
            )
            chosen = next(clear, None)
            if chosen is None:
                break
            self._use({chosen: self._bins[chosen]})
            savings = self._savings({name: self._bins[name] for name in left})
        derived = {name: self._tried[name] for name in self._in_use if name in self._tried}
        kept = {
            name: (each.spec, each.meaning) for name, each in derived.items() if self._helps(name)
        }
        self.found = replace(self.found, derived=kept)

    def _try_history(self, key: Key) -> dict[str, float]:
        """Return what each feature of a key's history would save."""
        self._progress(f"trying the history of each {' and '.join(key)}")
        return self._savings(self._derive(candidates.of_history(self.found, self._records, key)))

    def _check_with_model(self) -> None:
        """Let the real model overrule the stand-in on the derived features, and on weak fields.

        A field that is of no use alone may still tell in a pair, which only the model can see.
        """
        derived = {name: spec for name, (spec, _) in self.found.derived.items()}
        fields = list(self.found.features)
        weak = [name for name in fields if name in self._in_use and not self._helps(name)]
        if not ((derived or weak) and self._records.checked.size):
            return
        self._progress("checking the choice with the model")
        batch = self._records.batch(self.found.features | derived)
        losses = self._records.model_losses(batch, [*fields, *derived])
        checked = self.found
        shared = [spec["by"] for spec in derived.values() if spec["derive"] == "label_share"]
        for doubtful, objection in (
            (weak, "the sample scored better without it"),
            (shared, "a key: the features derived from it do better without it"),
        ):
            fewer = checked
            for name in filter(doubtful.__contains__, checked.features):
                fewer = _without(fewer, name, objection)
            if fewer is checked:
                continue
            lower = self._records.model_losses(batch, [*fewer.features, *derived])
            if saving(losses, lower, _MODEL_ERRORS) > 0:
                checked = fewer
                losses = lower
        if derived:
            plain = self._records.model_losses(batch, fields)
            if saving(losses, plain, _MODEL_ERRORS) > 0:
                checked = replace(self.found, derived={})
            elif not self._records.shortens_delay:  # or the figures would flatter
                self._outcome = (
                    f", which took the log loss from {plain.mean():.3g} to {losses.mean():.3g}"
                    f" on the last {len(losses):,} labelled ones"
                )
        self.found = checked

    def _note_outcome(self) -> None:
        records = self._records
        note = (
            f"{len(self._tried)} derived features were tried on {len(records):,} records,"
            f" with {records.timing}"
        )
        if self.found.derived:
            note += f", and {len(self.found.derived)} kept{self._outcome}"
            note += ". Check the config on later records with `replay`"
        else:
            note += ", and none helped"
        self.found = replace(self.found, notes=[*self.found.notes, note])

    def _keys(self, numbers: list[str]) -> list[Key]:
        """Return the keys among the categories and then, while there is room, these numbers."""
        kinds = self.found.derivable
        names = [name for name in kinds if kinds[name] == "categorical"]
        keys = candidates.find_keys(self._records, names)
        others = [name for name in numbers if name in kinds and name not in names]
        keys += candidates.find_keys(self._records, others)
        return keys[: candidates.MAX_KEYS]

    def _is_sparse(self, key: Key) -> bool:
        """Tell whether a field holds categories that mostly have only a few records."""
        field = self.found.fields[key[0]]
        is_rare = len(field.values) < _MIN_RECORDS_PER_CODE * len(field.counts)
        return is_rare and self.found.features[field.name] == "categorical"

    def _binned(self, specs: Mapping[str, object]) -> dict[str, Bins]:
        """Read or derive features, and return their bins in the stand-in's rows."""
        return binned(self._records.batch(specs), self._records.screened) if specs else {}

    def _derive(self, tried: Candidates) -> dict[str, Bins]:
        """Derive candidates. Return the bins of those that vary, unlike the hour of a date."""
        bins = self._binned({name: each.spec for name, each in tried.items()})
        bins = {name: own for name, own in bins.items() if own.min() < own.max()}
        self._tried |= tried
        self._bins |= bins
        return bins

    def _use(self, features: dict[str, Bins]) -> None:
        """Add features to the fit. Fitting all again keeps a near copy from passing for news."""
        self._in_use |= features
        self._fit = self._fit.improved(features).improved(self._in_use)

    def _saving(self, name: str, bins: Bins, errors: float = 0) -> float:
        """Return how much loss one more feature would save, less so many standard errors."""
        return saving(self._fit.losses, self._fit.adding(name, bins).losses, errors)

    def _savings(self, features: dict[str, Bins]) -> dict[str, float]:
        return {name: self._saving(name, bins) for name, bins in features.items()}

    def _helps(self, name: str) -> bool:
        """Tell whether the fit would be worse without one of its features."""
        return saving(self._fit.without(name).losses, self._fit.losses) > 0


def _without(found: Inference, name: str, objection: str) -> Inference:
    """Return the inference with a field left out, unless it is the last feature."""
    return found.assessing(name, replace(found.assessments[name], objection=objection))
