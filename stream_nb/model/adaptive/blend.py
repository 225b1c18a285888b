"""The final score: so much of the weighed evidence, plus so much of the textbook model's.

Where Naive Bayes's assumptions hold, hundreds of learned weights only add noise. Two numbers,
fitted by an online Newton method, find that out quickly; they also calibrate the probabilities.
"""

from stream_nb.kernels.jit import inlined
from stream_nb.model.adaptive.state import Scratch
from stream_nb.records.batch import Floats

WEIGHED, PLAIN, _WW, _WP, _PP = range(5)  # the two shares, then the loss's summed curvature
FIRST_BLEND = (0.1, 0.8, 0.0, 0.0, 0.0)

_LONGEST_WINDOW = 2000
_LEAST_CURVATURE = 60.0
_LARGEST_STEP = 0.3
_LARGEST_SHARE = 2.0


@inlined
def train_blend(
    blend: Floats, chances: Floats, actual: int, weight: float, age: int, out: Scratch
) -> None:
    """`chances` are the probabilities that the blend gave."""
    weighed = plain = ww = wp = pp = 0.0
    for c in range(len(chances)):
        w, p = out.weighed[c] - out.weighed[actual], out.plain[c] - out.plain[actual]
        weighed, plain = weighed + chances[c] * w, plain + chances[c] * p
        ww, wp, pp = ww + chances[c] * w * w, wp + chances[c] * w * p, pp + chances[c] * p * p
    kept = 1 - 1 / min(10 + age / 4, _LONGEST_WINDOW)  # the first, wild steps are soon forgotten
    # The log loss's slope is the mean of those leads, and its curvature their covariance.
    blend[_WW] = kept * blend[_WW] + weight * max(ww - weighed * weighed, 1e-20)
    blend[_WP] = kept * blend[_WP] + weight * (wp - weighed * plain) + 1e-20
    blend[_PP] = kept * blend[_PP] + weight * max(pp - plain * plain, 1e-20)
    ww, wp, pp = (
        blend[_WW] * 1.001 + _LEAST_CURVATURE,
        blend[_WP],
        blend[_PP] * 1.001 + _LEAST_CURVATURE,
    )
    rate = weight / (ww * pp - wp * wp)
    step_a, step_b = rate * (pp * weighed - wp * plain), rate * (ww * plain - wp * weighed)
    trusted = min(1.0, _LARGEST_STEP / (abs(step_a) + abs(step_b) + 1e-30))
    a, b = blend[WEIGHED] - trusted * step_a, blend[PLAIN] - trusted * step_b
    # Neither share may be negative. What one cannot give up, the other does.
    if b < 0:
        a, b = a + b * wp / ww, 0.0
    elif a < 0:
        a, b = 0.0, b + a * wp / pp
    blend[WEIGHED], blend[PLAIN] = (
        min(max(a, 0.0), _LARGEST_SHARE),
        min(max(b, 0.0), _LARGEST_SHARE),
    )
