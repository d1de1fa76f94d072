"""Which class is the positive one: the class that sensitivity and precision refer to."""

import re
from collections.abc import Sequence

from ctgcn.data.names import find_class
from ctgcn.errors import InputError


def _words(whole: str, parts: str) -> re.Pattern[str]:
    """Short words must stand alone. Long ones may be run together, as in `normalcases`."""
    return re.compile(rf"\b({'|'.join(whole.split())})\b|{'|'.join(parts.split())}")


HEALTH = _words(
    "ctrls? ctls? con hcs? hv cn nc nct nl td tdc well alive living sanos? sains? clear",
    r"(?<!ab)(?<!\ba)normal (?<!un)health (?<!un)control volunteer unaffected surviv gesund 正常",
)
DISEASE = _words(
    "pos pct event true yes y ill sick cap copd ad mci asd pd tb ild ipf dead died high",
    "positi abnormal unhealthy disease pneumon malignan cancer tumou?r carcinoma nodul lesion "
    "emphysema fibros tubercul infect patholog autis severe death deceased present finding "
    "symptom",
)
COVID = _words("ncp ncov cov", "covid corona(?!r) sars")
ROLE = re.compile(r"\b(cases?|patients?)\b")
NEGATION = re.compile(
    r"\b(no|not|n|neg|false|without|wo|free|absent|minus)\b|\bnon|negativ"
    r"|\bnot?(?=cov|find|canc|tum|pneu|dis|norm|health)|\b(un(?=inf|dis)|asympt)"
)
MILDER = _words("0 others? rest mild low stable", "benign")


def _illness(name: str) -> int:
    """How strongly a class's name reads as disease. A name that says nothing gets 0."""
    spaced = re.sub(r"(?<=[A-Za-z][a-z])(?=[A-Z][a-z]{2})|\.0+$", " ", name)  # HcGroup, 1.0
    signs = re.sub(r"^-(?=\d|ve$)|-$", " minus ", spaced.casefold()).replace("+", " pos ")
    words = re.sub(r"\b(ab|un) ", r"\1", " ".join(re.findall(r"[^\W\d_]+|\d+", signs)))
    negated = bool(NEGATION.search(words))
    if HEALTH.search(words):
        return 2 if negated and not re.search("control|ctrl|covid", words) else -3
    if negated:
        return -2
    if MILDER.search(words):
        return -1
    ranked = ((3, COVID), (2, DISEASE), (1, ROLE))
    return next((rank for rank, pattern in ranked if pattern.search(words)), 0)


def positive_class(classes: Sequence[str], asked: str | None = None) -> str:
    """The class asked for; else the one that most reads as disease, and among equals the last."""
    if asked is None:
        return max(reversed(classes), key=_illness)
    if not (found := find_class(asked, classes)):
        raise InputError(f"--positive={asked} is not one of the classes: {', '.join(classes)}.")
    return found
