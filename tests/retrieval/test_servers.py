"""The web back ends against real MediaWiki and searx."""

import json

import pytest
from support import harness, servers
from support.mock_web import NO_PROXY, drive

PAGES = {
    "Quince": "The quince is a hard yellow fruit.\n\nIt ripens in October & keeps for months.",
    "Medlar": "The medlar is a brown fruit that is eaten after the first frost.",
    "Café Müller (1978)": "Café Müller is a dance by Pina Bausch. Newton's law is 3.14 words away.",
    **{f"Row {n}": f"Row {n} of the orchard has {n + 20} trees." for n in range(1, 13)},
}
SYNTAX = ['"quince', "-quince", "intitle:quince", "quince*", "quince~2", "NOT quince", "!!g quince"]
SYNTAX += [
    "Talk:quince",
    "!p quince",
    ":fr <3 quince",
    "site:elsewhere.test quince",
    "quince AND (",
]


@pytest.fixture(scope="module", params=["mediawiki", "searx"])
def server(request):
    with getattr(servers, request.param)(PAGES) as running:
        yield running


def ask(server, *calls, flags=()):
    return drive(server.flags[1], server.url, calls, *server.web_flags, *flags)


def titles(result):
    return [hit["title"] for hit in result["hits"]]


@pytest.mark.parametrize(
    ("question", "title"),
    [
        ("When is the quince ripe, and what colour is the fruit?", "Quince"),
        ("Which fruit do people eat after a frost?", "Medlar"),
        ("Who made the dance CAFÉ MÜLLER?", "Café Müller (1978)"),
        ("Newton’s", "Café Müller (1978)"),
        ("3.14", "Café Müller (1978)"),
    ],
)
def test_a_question_leads_to_its_page(server, question, title):
    hit = ask(server, {"search": question})[0]["hits"][0]
    assert (hit["title"], hit["url"]) == (title, server.urls[title])
    assert hit["snippet"] and "<" not in hit["snippet"]
    assert ask(server, {"fetch": hit["id"]}) == [{"title": title, "text": PAGES[title]}]


def test_words_outside_ascii_are_found(server):
    assert titles(ask(server, {"search": "MÜLLER"})[0]) == ["Café Müller (1978)"]


def test_syntax_is_only_words(server):
    results = ask(server, *({"search": query} for query in SYNTAX))
    assert ["Quince" in titles(result) for result in results] == [True] * len(SYNTAX)
    assert ask(server, {"search": "zebra giraffe"}, {"search": "*"}) == [{"hits": []}] * 2


@pytest.mark.parametrize("query", ["orchard", "orchard zebra"])
def test_pages_of_results_cover_each_hit_once(server, query):
    results = ask(server, *({"search": query, "count": 5, "page": page} for page in range(4)))
    assert [len(result["hits"]) for result in results] == [5, 5, 2, 0]
    assert {title for r in results for title in titles(r)} == {f"Row {n}" for n in range(1, 13)}


def test_a_replay_repeats_a_recording(server, tmp_path):
    search = {"search": "What is a medlar like?"}
    calls = [search, {"fetch": ask(server, search)[0]["hits"][0]["id"]}]
    recorded = ask(server, *calls, flags=["--web.record", tmp_path])
    assert recorded[1]["text"] == PAGES["Medlar"]
    assert ask(server, *calls, flags=["--web.replay", tmp_path]) == recorded


def test_a_wiki_without_extracts_gives_its_rendered_pages():
    pages = {"Sloe": "The '''sloe''' is [[Plum|a plum]].\n\n== Uses ==\nIt flavours gin."}
    with servers.mediawiki(pages, extracts=False) as wiki:
        hit = drive("mediawiki", wiki.url + "/api.php", [{"search": "gin"}])[0]["hits"][0]
        page, missing = drive("mediawiki", hit["url"], [{"fetch": hit["id"]}, {"fetch": "999"}])
    assert page == {"title": "Sloe", "text": "The sloe is a plum.\n\nUses\n\nIt flavours gin."}
    assert "has no page 999" in missing["error"]


def test_the_agent_answers_from_the_pages(server):
    flags = [*server.flags, "--embedder", "none", "--cache", "none", "--json"]
    question = "In which month does the quince ripen?"
    got = json.loads(harness.run("research", *flags, "--query", question, env=NO_PROXY).stdout)
    assert "It ripens in October & keeps for months. [1]" in got["answer"]
    assert [(s["title"], s["url"]) for s in got["sources"]] == [("Quince", server.urls["Quince"])]
