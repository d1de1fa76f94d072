"""When two pieces of text name the same class, vendor, hospital or patient."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

# A dash and "none" may also be results: `labels.py` decides.
NO_LABELS = {
    *("", "?", "??", "???", "????", ".", "...", "--", "---", "(blank)"),
    *("na", "n/a", "n.a.", "n a", "n/k", "nan", "null", "<na>"),
    *("#n/a", "#value!", "#ref!", "#div/0!", "#num!", "#name?", "#null!"),
    *("unknown", "unk", "missing", "unlabelled", "unlabeled", "unspecified", "undefined"),
    *("not available", "not specified", "not known", "not applicable", "not reported"),
    *("not recorded", "no data", "no label", "pending", "tbd", "not tested", "not done"),
    *("not assessed", "not determined", "not given", "not stated", "no info", "no information"),
    *("unavailable", "unassigned", "unbekannt", "inconnu", "desconocido", "desconhecido", "未知"),
}
UNKNOWNS = NO_LABELS | {"-", "\N{EN DASH}", "\N{EM DASH}", "none"}
DASHES = re.compile("[\u2010-\u2015\N{MINUS SIGN}]")
# What `class_key` keeps besides letters, digits and symbols such as + and <.
MEANINGFUL = re.compile(
    r"(?P<point>(?<=\d)[.,](?=\d)|(?<!\w)\.(?=\d))"  # 1.5 is not 15
    r"|(?P<between>(?<=\d)[-\s_/:]+(?=\d))"  # nor is 1-5
    r"|(?P<sign>(?<![^\s(=:])-(?=\.?\d)|^-|-(?=[\s)\]]*$))"  # -1, and HER2-
    r"|(?P<doubt>\?)"  # covid? is not yet covid
)
PLACEHOLDER = re.compile(
    r"(anon(ym(ous|i[sz]ed|e)?)?|deid(entified)?|removed|redacted|hidden|unknown|none|no|xxx+)"
    r"(patient|hospital|institution)?(id)?"
)
SPLIT_WORDS = {
    "train": ("train", "training", "tr"),
    "val": ("val", "valid", "validation", "dev", "tune", "tuning"),
    "test": ("test", "testing", "te", "holdout", "heldout"),
}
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


def tidy(text: object) -> str:
    """Without stray spaces or invisible marks, and with accents in one encoding."""
    if isinstance(text, str) and text.isascii() and "\0" not in text:  # the usual case, quickly
        return " ".join(text.split())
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
    words = " ".join(re.findall(r"[^\W_]+", folded(identifier(text)).replace("g.e.", "ge ")))
    short = COMPANY_WORDS.sub("", words)
    for name, pattern in VENDORS.items():
        if re.match(rf"({pattern})\b", short):
            return name
    return identifier(text)


def folded(text: str) -> str:
    """One spelling for any letter case or width, and for 1 as for 1.0."""
    name = unicodedata.normalize("NFKC", tidy(text)).casefold()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


def loose_id(text: str) -> str:
    """One spelling for ids that may be one: 7 and 007, or P-007 and p7."""
    parts = re.findall(r"\d+|[^\W\d_]+", folded(text))
    return " ".join(part.lstrip("0") or "0" for part in parts) or folded(text)


def class_key(name: str) -> str:
    """What two spellings of one class share: all but the punctuation that has no meaning."""
    text = re.sub(r"^\+(?=\d)", "", DASHES.sub("-", folded(name)))
    marks = {"point": ".", "between": "/", "sign": "-", "doubt": "?"}
    kept = {found.start(): marks[str(found.lastgroup)] for found in MEANINGFUL.finditer(text)}
    chars = (
        kept.get(place, "" if unicodedata.category(char)[0] in "PZC" else char)
        for place, char in enumerate(text)
    )
    return "".join(chars) or text


@lru_cache(1024)  # a long table has few labels, and its entries then share them
def class_name(text: str) -> str:
    """Trimmed and case-folded; empty if it only says that the label is unknown."""
    name = folded(text)
    words = " ".join(re.findall(r"[^\W_]+", name))  # not_available, and (unknown)
    return "" if name in NO_LABELS or (words and words in NO_LABELS) else name


def find_class(text: str, classes: Sequence[str]) -> str | None:
    """The one of `classes` that `text` names, however it is punctuated."""
    if folded(text) in classes:
        return folded(text)
    return next((name for name in classes if class_key(name) == class_key(text)), None)


def one_spelling(names: Iterable[str]) -> list[str]:
    """Names that differ only in how they were typed all take the first one's spelling."""
    first: dict[str, str] = {}
    return [first.setdefault(folded(name), name) for name in names]
