"""The final score: so much of the weighed evidence, plus so much of the textbook model's.

Where Naive Bayes's assumptions hold, hundreds of learned weights only add noise. Two numbers,
fitted by an online Newton method, find that out quickly; they also calibrate the probabilities.
"""

from stream_nb.kernels.jit import inlined
from stream_nb.model.adaptive.state import NEGLIGIBLE, TINY_SINGLE, Scratch
from stream_nb.records.batch import Floats

# The items of `Adaptive.blend`: the two shares, then the summed Hessian [[WW, WP], [WP, PP]].
WEIGHED, PLAIN, _WW, _WP, _PP = range(5)
FIRST_BLEND = (0.1, 0.8, 0.0, 0.0, 0.0)  # close to textbook Naive Bayes

# The Hessian is summed over a window of labels, which grows by one for every four labels.
_SHORTEST_WINDOW = 10
_LABELS_PER_WINDOW_STEP = 4
_LONGEST_WINDOW = 2000
# Damping of the Hessian's diagonal, which keeps it invertible when the two scores are alike.
_DAMPING_FACTOR = 1.001
_LEAST_CURVATURE = 60.0
_LARGEST_STEP = 0.3  # of both shares together
_LARGEST_SHARE = 2.0


@inlined
def train_blend(
    blend: Floats, probabilities: Floats, actual: int, weight: float, age: int, scratch: Scratch
) -> None:
    """Take an online Newton step on the shares (a, b) in score = a * weighed + b * plain.

    `probabilities` is the softmax of that score, and `age` the number of labels learned. With w and
    p each class's lead over the actual class in the two scores, and means taken under
    `probabilities`:

        gradient = (mean w, mean p)
        Hessian  = kept * Hessian + weight * covariance(w, p)
        (a, b)  -= weight * inverse(Hessian) * gradient

    The step's length is capped, and each share stays between 0 and 2.
    """
    weighed = plain = ww = wp = pp = 0.0
    for c in range(len(probabilities)):
        w = scratch.weighed[c] - scratch.weighed[actual]
        p = scratch.plain[c] - scratch.plain[actual]
        weighed += probabilities[c] * w
        plain += probabilities[c] * p
        ww += probabilities[c] * w * w
        wp += probabilities[c] * w * p
        pp += probabilities[c] * p * p
    window = min(_SHORTEST_WINDOW + age / _LABELS_PER_WINDOW_STEP, _LONGEST_WINDOW)
    kept = 1 - 1 / window  # the first, wild steps are soon forgotten
    # The log loss's slope is the mean of those leads, and its curvature their covariance.
    blend[_WW] = kept * blend[_WW] + weight * max(ww - weighed * weighed, NEGLIGIBLE)
    blend[_WP] = kept * blend[_WP] + weight * (wp - weighed * plain) + NEGLIGIBLE
    blend[_PP] = kept * blend[_PP] + weight * max(pp - plain * plain, NEGLIGIBLE)
    ww = blend[_WW] * _DAMPING_FACTOR + _LEAST_CURVATURE
    wp = blend[_WP]
    pp = blend[_PP] * _DAMPING_FACTOR + _LEAST_CURVATURE
    rate = weight / (ww * pp - wp * wp)
    step_a = rate * (pp * weighed - wp * plain)
    step_b = rate * (ww * plain - wp * weighed)
    clipping = min(1.0, _LARGEST_STEP / (abs(step_a) + abs(step_b) + TINY_SINGLE))
    a = blend[WEIGHED] - clipping * step_a
    b = blend[PLAIN] - clipping * step_b
    # Neither share may be negative. What one cannot give up, the other does.
    if b < 0:
        a += b * wp / ww
        b = 0.0
    elif a < 0:
        b += a * wp / pp
        a = 0.0
    blend[WEIGHED] = min(max(a, 0.0), _LARGEST_SHARE)
    blend[PLAIN] = min(max(b, 0.0), _LARGEST_SHARE)
