"""The classifiers by the names that recipes and model files store. A stored name never changes."""

from typing import cast

from streamfuse.errors import StreamfuseError, format_suggestion
from streamfuse.model.systems import cdl, gmm, heads, hmm, linear, ridge, svm, voting_svm
from streamfuse.model.systems.base import Classifier

CLASSIFIERS = {
    "cdl": cdl,
    "gmm": gmm,
    "heads": heads,
    "hmm": hmm,
    "linear": linear,
    "ridge": ridge,
    "svm": svm,
    "voting_svm": voting_svm,
}


def get_classifier(name: str) -> Classifier:
    if name not in CLASSIFIERS:
        raise StreamfuseError(
            f"there is no classifier {name!r}; {format_suggestion(name, CLASSIFIERS)}"
        )
    return cast(Classifier, CLASSIFIERS[name])
