"""Gives the variables of a conversation's programs new names, so that a model must copy them and cannot learn them.

One set of names serves all the turns of a conversation, and a text is renamed without regard to the texts after it.
So an earlier turn stays a prefix of the later ones.
"""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from eft.conversation import REMARK_WORDS
from eft.data.entries import Entry
from eft.data.spill import Spilled, open_spill
from eft.data.variables import RESERVED, WORD, variables
from eft.prompts import FENCE, REPLACE, SEARCH

_NAME = re.compile(r"(?<![\w.\\])[^\W\d]\w*")  # not an attribute, nor the rest of an escape or a number
_QUOTED = re.compile(r"""(?<!\w)(['"`]).*?\1(?!\w)""")
_LIKE_CODE = re.compile(r"\s{2,}[^\s*\d-]|.* = ")  # a line of a traceback, or of a summary of changes
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]+")
# These also find uses in code that cannot be parsed, such as an edit that did not apply.
_KEYWORD_ARGUMENT = re.compile(r"[(,]\s*(\w+)=(?!=)")
_IMPORT = re.compile(r"^[ \t]*(?:from [\w.]+ )?import [\w., ]+$", re.MULTILINE)
_CONSONANTS = "bdfgklmnprstvz"
_VOWELS = "aeiou"
_ENDINGS = ("s", "ing", "er", "ed", "y", "ness", "age", "al")


@dataclass(frozen=True)
class Renaming:
    """New names for the variables of some programs."""

    names: Mapping[str, str]
    program_lines: frozenset[str]

    @classmethod
    def draw(
        cls, seed: str, programs: Iterable[str], statement: str, texts: Iterable[str], metrics: Iterable[str] = ()
    ) -> "Renaming":
        """`texts` are all that will be renamed. The words of the `statement` and the `metrics` stay."""
        programs = set(programs)
        everything = "\n".join({*programs, *texts})
        fixed = {*WORD.findall(statement), *metrics, *REMARK_WORDS, *_KEYWORD_ARGUMENT.findall(everything)}
        fixed.update(WORD.findall(" ".join(_IMPORT.findall(everything))))
        taken = {*WORD.findall(everything), *fixed, *RESERVED}
        names = {}
        for old in sorted(variables(programs) - fixed):
            stream = random.Random(f"{seed}:{old}")
            while (new := _new_name(stream)) in taken:
                pass
            taken.add(new)
            names[old] = new
        return cls(names, frozenset(line.strip() for program in programs for line in program.split("\n")))

    def in_code(self, code: str) -> str:
        return _NAME.sub(lambda word: self.names.get(word[0], word[0]), code)

    def in_message(self, text: str) -> str:
        """Rename a prompt or a reply, which mixes code and prose."""
        lines = []
        in_fence = False
        in_edit = False
        for line in text.split("\n"):
            bare = line.strip()
            is_code = in_fence or in_edit or bare in self.program_lines or _LIKE_CODE.match(line)
            lines.append(self.in_code(line) if is_code else self._in_prose(line))
            if bare in (SEARCH, REPLACE):
                in_edit = bare == SEARCH
            elif bare.startswith(FENCE) and bare.count(FENCE) == 1 and not in_edit:
                in_fence = not in_fence
        return "\n".join(lines)

    def _in_prose(self, line: str) -> str:
        """A name that could be an ordinary word is renamed only between quotes."""
        line = _QUOTED.sub(lambda quoted: self.in_code(quoted[0]), line)
        return _NAME.sub(lambda word: word[0] if _PLAIN_WORD.fullmatch(word[0]) else self.in_code(word[0]), line)


def _new_name(stream: random.Random) -> str:
    """A word, alone or with an ending or another word, or a made-up one: a few tokens, like real programs' names.

    With too few kinds, a small model learns the list of words and writes `grade` where the program has `grading`.
    """
    first, second = stream.sample(_words(), 2)
    made_up = "".join(stream.choice(letters) for letters in (_CONSONANTS, _VOWELS, _CONSONANTS, _VOWELS, _CONSONANTS))
    inflected = first.removesuffix("e") + stream.choice(_ENDINGS)
    return stream.choices([first, inflected, f"{first}_{second}", first + second, made_up], [5, 2, 2, 1, 1])[0]


@cache
def _words() -> list[str]:
    return Path(__file__).with_name("words.txt").read_text(encoding="utf-8").split()


def rename(
    conversations: Sequence[Sequence[Entry]], samples: set[str], seed: int, spill_path: Path
) -> dict[str, Spilled]:
    """The new text of the entries whose key is in `samples`, by key. Those with nothing to rename are left out."""
    renamed = {}
    with open_spill(spill_path) as spill:
        for turns in conversations:
            wanted = [entry for entry in turns if entry.key in samples]
            shared: dict[bytes, bytes] = {}  # each turn repeats the ones before it, and one copy is held
            texts = [[shared.setdefault(text, text) for text in entry.text.read()] for entry in wanted]
            renaming = _renaming_of(turns, texts, seed)
            if renaming.names:
                new = {text: renaming.in_message(text.decode()).encode() for text in shared}
                for entry, (system, *others) in zip(wanted, texts, strict=True):
                    renamed[entry.key] = spill.add([system, *(new[text] for text in others)])
    return renamed


def _renaming_of(turns: Sequence[Entry], samples: Sequence[Sequence[bytes]], seed: int) -> Renaming:
    transitions = [entry.read_transition() for entry in turns]
    first = min(turns, key=Entry.in_time)
    return Renaming.draw(
        seed=f"{seed}:{first.conversation_name or first.key}",
        programs=[code for each in transitions for code in (each.parent_code, each.child_code) if code],
        statement="\n".join({each.system for each in transitions}),
        texts=[text.decode() for text in {text for texts in samples for text in texts[1:]}],
        metrics=[name for each in transitions for name in (*each.parent_metrics, *each.child_metrics)],
    )
