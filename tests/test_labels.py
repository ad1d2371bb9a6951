from dataclasses import replace
from math import inf, nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eft.data.filters import fault
from eft.prompts import BadReply, apply_reply, is_cut_off, normalise
from eft.records import Reply, Transition
from tests.helpers import edit

ANSWER = edit("x = 0", "x = 1")
BASE = Transition("task", "run", "eft", "1", "system", "user", Reply(ANSWER), "x = 0", "x = 1", {}, {})
BROKEN = {"combined_score": 0.0, "error": "NameError"}


def scored(value):
    return {"combined_score": value}


@pytest.mark.parametrize(
    ("parent", "child", "label", "reason"),
    [
        (scored(1), scored(2), "imp", None),
        (scored(1), scored(1), "nc", None),
        (scored(2), scored(1), "reg", None),
        (BROKEN, scored(1), "imp", None),
        (BROKEN, scored(-5), "imp", None),
        (BROKEN, BROKEN, "nc", "broken_to_broken"),
        (scored(1), BROKEN, "reg", "working_to_broken"),
        (scored(-5), BROKEN, "reg", "working_to_broken"),
        (scored(1), {"combined_score": 0, "validity": 0.0}, "reg", "working_to_broken"),
        (scored(1), {"error": 0.0}, "reg", "working_to_broken"),
        (scored(1), {"error": 0.0, "timeout": True}, "reg", "timeout"),
        ({}, scored(1), "unscored", "no_parent_score"),
        (scored(1), scored(nan), "unscored", "not_finite"),
        (scored(1), scored(inf), "unscored", "not_finite"),
        (scored(-inf), scored(1), "unscored", "not_finite"),
        ({"a": 1, "b": 2}, {"a": 3, "b": 9}, "unscored", "no_objective"),
        ({"a": 1, "valid": 1, "nested": {"c": 9}}, {"a": 3, "valid": 1, "flag": False}, "imp", None),
        (scored(1), {"combined_score": 2, "stage2_passed": 0.0}, "reg", "working_to_broken"),
        ({"stage1_passed": 0.0, "error": 0.0}, scored(-3), "imp", None),
        ({"combined_score": 1, "error": 0.3}, {"combined_score": 2, "error": 0.0}, "imp", None),
        (scored(1), {"speed": 7}, "unscored", "no_child_score"),
    ],
)
def test_labels_and_filters(parent, child, label, reason):
    transition = replace(BASE, parent_metrics=parent, child_metrics=child)
    assert (transition.label(), fault(transition, transition.reply)) == (label, reason)


@given(st.floats(), st.floats())
def test_an_unchanged_child_is_nc_whatever_its_score(before, after):
    transition = replace(BASE, child_code="x = 0 \r\n", parent_metrics=scored(before), child_metrics=scored(after))
    assert transition.label() == "nc"


def test_a_change_within_the_noise_is_nc():
    labels = [
        replace(BASE, parent_metrics=scored(1), child_metrics=scored(x)).label(0.1) for x in (0.8, 0.95, 1.05, 1.2)
    ]
    assert labels == ["reg", "nc", "nc", "imp"]


@given(st.text("ab \n.`", min_size=1).filter(lambda text: text.strip() and "```" not in text))
def test_every_shape_of_reasoning_gives_one_reply(thought):
    shapes = [
        Reply(ANSWER, thought),
        Reply(f"\n\n{ANSWER}", f"<think>\n{thought}\n</think>"),
        Reply(f"<think>{thought}</think>{ANSWER}"),
        Reply(f"<think>\n{thought}\n</think>\n\n{ANSWER}"),
        Reply(f"{thought}\n</think>\n\n{ANSWER}"),
        Reply(f"{thought}</think>{ANSWER}"),
    ]
    assert set(map(normalise, shapes)) == {Reply(ANSWER, thought.strip())}


@pytest.mark.parametrize(
    "answer", [edit("x = 0", "x = s.split('</think>')"), "```\n# strip </think> first\nx = 1\n```"]
)
def test_a_closing_tag_inside_the_answer_stays_there(answer):
    assert normalise(Reply(answer)) == Reply(answer)
    assert normalise(Reply(f"<think>\nhm\n</think>\n{answer}")) == Reply(answer, "hm")


def test_a_child_that_came_from_an_edit_in_the_reasoning_is_dropped():
    reply = Reply(f"Perhaps\n{edit('x = 0', 'x = 9')}\n</think>\n{ANSWER}")
    transition = replace(BASE, reply=reply, parent_metrics=scored(1), child_metrics=scored(2))
    assert fault(replace(transition, child_code="x = 9"), normalise(reply)) == "edit_in_reasoning"
    assert fault(transition, normalise(reply)) is None


@pytest.mark.parametrize(
    "reply", [Reply(ANSWER[:-9]), Reply("```python\nx ="), Reply("<think>so"), Reply(ANSWER, "", "length")]
)
def test_a_cut_off_reply_is_recognised(reply):
    assert is_cut_off(normalise(reply))
    assert not is_cut_off(Reply(ANSWER))


def test_an_edit_applies_whole_or_not_at_all():
    assert apply_reply("x = 0\ny = 0", ANSWER, rewrite=False)[0] == "x = 1\ny = 0"
    with pytest.raises(BadReply, match="1 of 2"):
        apply_reply("x = 0\ny = 0", f"{ANSWER}\n{edit('z = 0', 'z = 1')}", rewrite=False)
