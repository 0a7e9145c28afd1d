"""Our generated BabyAI levels have the shape of Minigrid's."""

import re
from statistics import fmean, pstdev

import pytest
from support import harness

gymnasium = pytest.importorskip("gymnasium")
pytest.importorskip("minigrid")

OURS, THEIRS = 1000, 40  # tasks drawn from each level
NUMBERS = ["width", "height", "max_steps", "objects", "open", "closed", "locked"]
IDS = {name.split("-")[1]: name for name in gymnasium.registry if name.startswith("BabyAI-")}
UNSUPPORTED = "PutNext|MoveTwoAcross|Synth|BossLevel|KeyInBox|ActionObjDoor|OneRoom"
LEVELS = sorted(level for level in IDS if not re.search(UNSUPPORTED, level))


@pytest.fixture(scope="module")
def our_shapes():
    shapes = {}
    for shape in harness.json_lines(harness.run(OURS, program=harness.driver("babyai")).stdout):
        shapes.setdefault(shape["level"], []).append(shape)
    return shapes


def minigrid_shape(env, seed):
    env.reset(seed=seed)
    things = [thing for thing in env.grid.grid if thing and thing.type != "wall"]
    doors = [thing for thing in things if thing.type == "door"]
    return {
        "mission": env.mission,
        "width": env.width,
        "height": env.height,
        "max_steps": env.max_steps,
        "objects": len(things) - len(doors),
        "open": sum(door.is_open for door in doors),
        "closed": sum(not door.is_open and not door.is_locked for door in doors),
        "locked": sum(door.is_locked for door in doors),
    }


def wordings(shapes):
    """The missions' parts and joining words, without the choice of colour and object."""
    found = set()
    for shape in shapes:
        # Minigrid counts the walls as grey objects, so it never says "the grey object".
        text = shape["mission"].replace("a grey object", "the grey object")
        text = re.sub("red|green|blue|purple|yellow|grey", "COLOR", text)
        found.update(re.split("(, then | after you | and )", re.sub("key|ball|box", "THING", text)))
    return found


def test_the_levels_are_minigrids(our_shapes):
    assert sorted(our_shapes) == LEVELS


@pytest.mark.parametrize("level", LEVELS)
def test_level_has_minigrids_shape(our_shapes, level):
    env = gymnasium.make(IDS[level]).unwrapped
    ours, theirs = our_shapes[level], [minigrid_shape(env, seed) for seed in range(THEIRS)]
    for key in NUMBERS:
        values = [shape[key] for shape in ours]
        four_errors = 4 * pstdev(values) / THEIRS**0.5  # 0 for a number that never varies
        assert abs(fmean(values) - fmean(shape[key] for shape in theirs)) <= four_errors, key
    assert wordings(theirs) <= wordings(ours)
    # Minigrid's small sample may lack a rare wording, but not the usual ones.
    known = wordings(theirs)
    assert fmean(wordings([shape]) <= known for shape in ours) > 0.75
