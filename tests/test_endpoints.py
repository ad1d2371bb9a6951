"""Several servers of one model share a search's requests, and the loss of one costs nothing."""

import asyncio
import itertools
import threading

import pytest

from eft.errors import UserError
from eft.llm import replica
from eft.llm.pace import Pace
from tests.stand_in import StandIn, is_trivial, mutate
from tests.test_search import search


@pytest.fixture
def second():
    with StandIn() as stand_in:
        yield stand_in


def both(*servers):
    return [f"endpoint.url=[{','.join(server.url for server in servers)}]", "endpoint.model=stand-in"]


def serves(server, name="stand-in", **fields):
    server.pages["/v1/models"] = {"data": [{"id": name, "owned_by": "vllm", "root": "org/model", **fields}]}


def test_two_servers_each_take_their_share_at_once_and_give_the_journal_of_one(server, second, tmp_path):
    alone = search(tmp_path / "alone", *server.overrides, iterations=10)
    server.requests.clear()
    together = threading.Barrier(4, timeout=30)
    turns = itertools.count()

    def answer(body):
        if next(turns) < 4:
            together.wait()
        return mutate(body)

    server.answer = second.answer = answer
    assert search(tmp_path / "both", *both(server, second), "endpoint.concurrency=2", iterations=10) == alone
    assert len(server.requests) + len(second.requests) == 10
    assert not together.broken


@pytest.mark.parametrize("first_dies", [False, True])
def test_a_server_that_dies_midway_spends_no_attempt_and_no_retry(server, second, tmp_path, capsys, first_dies):
    alone = search(tmp_path / "alone", *server.overrides, iterations=20)

    def die(body):
        if len(second.requests) < 2:
            return mutate(body)
        second.shutdown()
        second.socket.close()
        return None

    second.answer = die
    urls = both(second, server) if first_dies else both(server, second)
    assert search(tmp_path / "both", *urls, "endpoint.retries=0", iterations=20) == alone
    assert f"{second.url} failed" in capsys.readouterr().err


@pytest.mark.parametrize("status", [400, 401, 404, 500])
def test_what_one_server_refuses_and_another_takes_spends_no_attempt(server, second, tmp_path, status):
    alone = search(tmp_path / "alone", *server.overrides, iterations=20)
    second.answer = lambda _: status
    assert search(tmp_path / "both", *both(second, server), iterations=20) == alone
    assert len(second.requests) < 12  # it is left alone after a few


@pytest.mark.parametrize("other", [400, None], ids=["by both", "by the one that is left"])
def test_a_prompt_that_is_refused_spends_one_attempt(server, second, tmp_path, other):
    seeds = []

    def refuse_one(body):
        if not is_trivial(body) and body["seed"] not in seeds:
            seeds.append(body["seed"])
        return 400 if body["seed"] in seeds[7:8] else mutate(body)

    server.answer = refuse_one
    second.answer = refuse_one if other else lambda _: None
    rows = search(tmp_path / "out", *both(server, second), iterations=10)
    assert [row["reply"]["finish_reason"] for row in rows].count("refused") == 1


def test_when_every_server_is_gone_the_command_stops_and_resumes_on_any_of_them(server, second, tmp_path):
    server.answer = second.answer = lambda body: mutate(body) if len(server.requests + second.requests) < 4 else None
    with pytest.raises(UserError, match=r"as did the other servers.*no attempt was spent"):
        search(tmp_path / "out", *both(server, second), "endpoint.retries=0")
    second.answer = mutate
    assert search(tmp_path / "out", *second.overrides) == search(tmp_path / "clean", *second.overrides)


@pytest.mark.parametrize(
    ("difference", "words"),
    [
        ({"root": "org/other"}, "its root is org/other, not org/model"),
        ({"name": "another"}, "its model is another, not stand-in"),
        ({"max_model_len": 4096}, "its context is 4096, not None"),
    ],
)
def test_servers_that_differ_are_refused_by_name_before_any_request(server, second, tmp_path, difference, words):
    serves(server)
    serves(second, **difference)
    with pytest.raises(UserError, match=f"{second.url} does not: {words}"):
        search(tmp_path / "out", *both(server, second))
    assert not server.requests + second.requests


def test_copies_of_the_same_weights_agree_and_other_weights_do_not(server, second, tmp_path):
    for each, name in ((server, "a"), (second, "b")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "config.json").write_text("{}")
        (tmp_path / name / "model.safetensors").write_text("weights")
        serves(each, root=str(tmp_path / name))
    search(tmp_path / "same", *both(server, second), iterations=2)
    (tmp_path / "b/model.safetensors").write_text("other weights")
    with pytest.raises(UserError, match="its content is"):
        search(tmp_path / "other", *both(server, second), iterations=2)


def test_a_server_that_comes_back_with_another_model_is_not_believed(server, second, tmp_path, monkeypatch):
    monkeypatch.setattr(replica, "_REST_SECONDS", 0)
    serves(server)
    serves(second)

    def restart(body):
        if len(second.requests) == 1:
            serves(second, root="org/other")
        return {"content": "from the other model"} if len(second.requests) > 5 else None

    second.answer = restart
    with pytest.raises(UserError, match="its root is org/other"):
        search(tmp_path / "out", *both(second, server), iterations=30)
    assert not any("the other model" in path.read_text() for path in (tmp_path / "out").rglob("*.jsonl"))


def test_an_address_that_is_given_twice_or_does_not_answer_is_named(server, tmp_path):
    with pytest.raises(UserError, match="names a server twice"):
        search(tmp_path / "twice", *both(server, server))
    with StandIn() as gone:
        pass
    with pytest.raises(UserError, match=f"cannot reach {gone.url}"):
        search(tmp_path / "gone", *both(server, gone))


def test_requests_that_wait_go_by_rank_and_one_that_is_given_up_leaves_its_turn():
    order = []

    async def check():
        pace = Pace(1)

        async def request(rank):
            async with pace.turn(rank):
                order.append(rank)
                await asyncio.sleep(0)

        requests = [asyncio.ensure_future(request(rank)) for rank in (5, 9, 1, 7, 3)]
        await asyncio.sleep(0)
        requests[2].cancel()
        await asyncio.wait(requests, timeout=10)
        assert pace.load == 0

    asyncio.run(check())
    assert order == [5, 3, 7, 9]
