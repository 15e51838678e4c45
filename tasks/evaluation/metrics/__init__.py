"""Every metric, for seqio's `metric_fns` and for `promptmix eval` alike."""

from .catalogue import metric_names
from .scoring import Scores, score_predictions, score_rankings
from .truth import Truth

__all__ = ["Scores", "Truth", "metric_names", "score_predictions", "score_rankings"]
