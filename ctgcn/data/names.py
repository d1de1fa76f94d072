"""When two pieces of text name the same class, vendor, hospital or patient."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

from ctgcn.errors import InputError

BLANKS = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "<na>"}
UNKNOWNS = BLANKS | {"none", "unknown", "missing", "not available", "not specified"}
PLACEHOLDER = re.compile(
    r"(anon(ym(ous|i[sz]ed|e)?)?|deid(entified)?|removed|redacted|hidden|unknown|none|no|xxx+)"
    r"(patient|hospital|institution)?(id)?"
)
VENDORS = {
    "GE": r"ge|gems|gehc|general electric",
    "Siemens": r"siemens",
    "Philips": r"(koninklijke )?phill?ips",
    "Toshiba": r"toshiba",
    "Canon": r"canon",
    "United Imaging": r"uih|(shanghai )?united imaging",
    "Neusoft": r"nms|neusoft",
    "Hitachi": r"hitachi",
    "Fujifilm": r"fuji(film)?",
    "MinFound": r"minfound",
    "FMI": r"fmi",
}
COMPANY_WORDS = re.compile(
    r"( ?(medical ?systems?|healthcare|healthineers)"
    r"| (medical|systems?|corp(oration)?|co|inc|ltd|gmbh|ag))+$"
)
NEGATIVE = re.compile(
    r"(normal|healthy|benign|control|negative)s?|neg|false|0|ct-?0|non.*|not?([ _-].*)?"
)


def tidy(text: object) -> str:
    """Without stray spaces or invisible marks, and with accents in one encoding."""
    visible = re.sub("[\x00\u200b\ufeff]", "", str(text))
    return " ".join(unicodedata.normalize("NFC", visible).split())


def key(text: str) -> str:
    """Letters and digits alone, in lower case."""
    return "".join(filter(str.isalnum, tidy(text).casefold()))


def known(text: str) -> str:
    """The text, or nothing if it only says that the value is unknown."""
    return "" if tidy(text).casefold() in UNKNOWNS else tidy(text)


def identifier(text: str) -> str:
    """A header's id or institution, or nothing if an anonymiser left a placeholder there."""
    return "" if not key(text) or PLACEHOLDER.fullmatch(key(text)) else known(text)


def vendor_name(text: str) -> str:
    """One spelling for each maker."""
    words = " ".join(re.findall(r"[^\W_]+", identifier(text).casefold().replace("g.e.", "ge ")))
    short = COMPANY_WORDS.sub("", words)
    for name, pattern in VENDORS.items():
        if re.match(rf"({pattern})\b", short):
            return name
    return identifier(text)


def folded(text: str) -> str:
    """One spelling for any letter case or width, and for 1 as for 1.0."""
    name = unicodedata.normalize("NFKC", tidy(text)).casefold()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


def class_name(text: str) -> str:
    """Trimmed and case-folded; empty if the label is missing."""
    name = folded(text)
    return "" if name in BLANKS else name


def one_spelling(names: Iterable[str]) -> list[str]:
    """Names that differ only in how they were typed all take the first one's spelling."""
    first: dict[str, str] = {}
    return [first.setdefault(folded(name), name) for name in names]


def positive_class(classes: Sequence[str], asked: str | None) -> str:
    """The class asked for; else the last that does not read as an absence of disease."""
    if asked is None:
        return ([name for name in classes if not NEGATIVE.fullmatch(name)] or classes)[-1]
    if class_name(asked) not in classes:
        raise InputError(f"--positive={asked} is not one of the classes: {', '.join(classes)}.")
    return class_name(asked)
