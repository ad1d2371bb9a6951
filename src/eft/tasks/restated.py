"""Recognises a held-out task that has been restated in other words, by the signatures in restated.yaml."""

import re
import unicodedata
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import yaml

_LONGEST_TEXT = 24_000  # characters; a statement and a starting program come first
_PASSAGE = 6000  # characters; in a longer text, clues to any task turn up by chance

_SUPERSCRIPT = re.compile("⁻?[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_SYMBOLS = {
    "−": "-", "–": "-", "∗": "*", "⋆": "*", "·": "*", "⋅": "*", "‖": "||", "∞": "inf", "≤": "<=", "≥": ">=",
    "σ": "sum", "∑": "sum", "⁄": "/", "$": "", "`": "", "{": "", "}": "",
}  # fmt: skip
_LATEX = {
    "times": "×", "cdot": "*", "ast": "*", "star": "*", "|": "||", "lvert": "||", "rvert": "||", "infty": "inf",
    "le": "<=", "leq": "<=", "ge": ">=", "geq": ">=", "pm": "±", "succeq": "⪰", "left": "", "right": "", ",": "",
}  # fmt: skip
_SMALL_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_NUMBER_WORDS = {
    **{word: value for value, word in enumerate(_SMALL_NUMBERS, 1)},
    **{word: 10 * value for value, word in enumerate(_TENS, 2)},
    **{word: value for value, word in enumerate("一二三四五六七八九", 1)},
    **{"两": 2, "十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8, "億": 10**8},
    **{"hundred": 100, "thousand": 1000, "million": 10**6, "billion": 10**9},
}
_ENGLISH = "|".join(word for word in _NUMBER_WORDS if word.isascii())
_NUMBER_IN_WORDS = re.compile(
    rf"\b(?:\d+ (?=million|thousand))?(?:{_ENGLISH})\b(?:[ -](?:{_ENGLISH})\b)*"
    r"|[\d一二三四五六七八九两十]+[百千万亿億]+"
)


def plain(text: str) -> str:
    """The text with one spelling for each number, operator and symbol."""
    text = _SUPERSCRIPT.sub(r"^\g<0>", text)
    text = unicodedata.normalize("NFKC", text).lower()
    text = re.sub(r"\\[dt]?frac\{?(\w+?)\}?\{?(\w+)\}?", r"\1/\2", text)
    text = re.sub(r"\\([a-z]+|[|,])", lambda command: _LATEX.get(command[1], f" {command[1]}"), text)
    text = re.sub(r"(?<!\w)\{(\w,\w)\}", r"<\1>", text).translate(str.maketrans(_SYMBOLS))
    text = re.sub(r"(?<=\d)[,_ ](?=000\b)", "", " ".join(text.split()))
    text = _NUMBER_IN_WORDS.sub(_in_digits, text)
    text = re.sub(r" ?([-+*/=<>,^×⪰]) ?", r"\1", text)
    text = re.sub(r"(?<![\d.])(?:(\d)[*×x])?10(?:\^|\*\*)([3-9])\b|\b(\d)e([3-9])\b", _written_out, text)
    return text.replace("×", "x")


def _in_digits(number: re.Match[str]) -> str:
    """Enough for the round sizes that tasks have: "twenty-six", "five thousand", "20万"."""
    total = 0
    for word in re.findall(r"\d+|[a-z]+|\w", number[0]):
        value = _NUMBER_WORDS.get(word) or int(word[:9])
        multiplies = word in _NUMBER_WORDS and (value >= 100 or word == "十")
        total = min(max(total, 1) * value if multiplies else total + value, 10**18)
    return str(total)


def _written_out(power: re.Match[str]) -> str:
    return (power[1] or power[3] or "1") + "0" * int(power[2] or power[4])


def _whole_number(marked: re.Match[str]) -> str:
    """A pattern for `#26#`: that number and no longer one. It begins with the digit, so that `re` can skip to it."""
    first = marked[1][0]
    rest = marked[1][1:]
    return rf"{first}(?<!\d{first})(?<!\d\.{first}){rest}(?![.]?\d)"


class _Signature:
    def __init__(self, fields: dict[str, Any], words: dict[str, str]) -> None:
        def compiled(key: str) -> list[re.Pattern[str]]:
            patterns = (re.sub(r"\{([a-z]+)\}", lambda name: words[name[1]], each) for each in fields.get(key, []))
            return [re.compile(re.sub(r"#([^#]+)#", _whole_number, each)) for each in patterns]

        # A number is the quickest to look for, and most texts lack it.
        self._must = sorted(compiled("must"), key=lambda pattern: not pattern.pattern[0].isdigit())
        self._clues = compiled("clues")
        self._unless = compiled("unless")
        self._needs: int = fields.get("needs", 0)
        self._within: int = fields.get("within", _PASSAGE)

    def is_in(self, text: str) -> bool:
        if not all(pattern.search(text) for pattern in self._must):
            return False
        starts = range(0, max(len(text) - self._within // 2, 1), self._within // 2)
        return any(self._is_in_passage(text[start : start + self._within]) for start in starts)

    def _is_in_passage(self, passage: str) -> bool:
        return (
            all(pattern.search(passage) for pattern in self._must)
            and sum(bool(pattern.search(passage)) for pattern in self._clues) >= self._needs
            and not any(pattern.search(passage) for pattern in self._unless)
        )


@cache
def _signatures() -> list[tuple[str, _Signature]]:
    table = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), yaml.CSafeLoader)
    return [(task, _Signature(fields, table["words"])) for task, each in table["tasks"].items() for fields in each]


@lru_cache(maxsize=256)
def restated_task(system: str, user: str) -> str | None:
    """The held-out task that this prompt shows, if any. It takes milliseconds, so it is not for every prompt."""
    text = plain(f"{system[:_LONGEST_TEXT]}\n{user[:_LONGEST_TEXT]}")
    return next((task for task, signature in _signatures() if signature.is_in(text)), None)
