"""Matches a label that a user typed with those of a model."""

from collections.abc import Sequence

from streamfuse.names import UNKNOWN, get_label_key, validate_name


def resolve_label(label: str, known_labels: Sequence[str]) -> str:
    """The label as the model spells it: `Dog bark` is `dog_bark`."""
    name = validate_name(label, "label")
    matches = (
        candidate
        for candidate in [*known_labels, UNKNOWN]
        if get_label_key(candidate) == get_label_key(name)
    )
    return name if name in known_labels else next(matches, name)


def find_similar_label(label: str, known_labels: Sequence[str]) -> str | None:
    """A known label that a new one differs from by one letter, or by two that are swapped."""
    if resolve_label(label, known_labels) in [*known_labels, UNKNOWN]:
        return None
    return next(
        (
            k
            for k in [*known_labels, UNKNOWN]
            if _is_one_edit_apart(get_label_key(label), get_label_key(k))
        ),
        None,
    )


def _is_one_edit_apart(first: str, second: str) -> bool:
    while first and second and first[0] == second[0]:
        first, second = first[1:], second[1:]
    while first and second and first[-1] == second[-1]:
        first, second = first[:-1], second[:-1]
    if (first + second).isdigit():  # door1 and door2 are meant to differ
        return False
    return max(len(first), len(second)) == 1 or (len(first) == 2 and first == second[::-1])
