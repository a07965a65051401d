from collections import Counter
from pathlib import Path

from streamfuse.evaluation.report import select_mistakes
from streamfuse.evaluation.results import NOTHING, Mistake


def test_the_mistakes_shown_are_spread_over_labels_and_confusions():
    confusions = [(NOTHING, "cough")] * 500 + [("cough", "sneeze"), ("knock", NOTHING)] * 30
    mistakes = [Mistake(Path("a.wav"), n, n + 1, *pair, 0.9) for n, pair in enumerate(confusions)]
    selected = select_mistakes(mistakes, ["knock", "cough", "sneeze"])
    assert Counter((mistake.truth, mistake.prediction) for mistake in selected) == {
        ("knock", NOTHING): 12,
        (NOTHING, "cough"): 6,
        ("cough", "sneeze"): 6,
    }
    assert selected[:2] == [mistakes[501], mistakes[0]]
