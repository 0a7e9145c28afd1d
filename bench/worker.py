"""An exec: worker that shows random one-token words. Its arbitrary rewards get every reply trained.

Usage: worker.py WORDS_FILE TURNS FIRST_WORDS LATER_WORDS shared|fresh ROLES
"""

import json
import random
import sys
import zlib
from pathlib import Path

# Without a goal, a window would keep the first observation in every later prompt.
GOAL = "Go"


def reward(reply: str) -> float:
    return zlib.crc32(reply.encode()) / 2**32


def main() -> None:
    words = Path(sys.argv[1]).read_text().split()
    turns, first_words, later_words = map(int, sys.argv[2:5])
    fresh = sys.argv[5] == "fresh"
    roles = int(sys.argv[6])
    # A group's episodes get the same request, so only an unseeded source can tell them apart.
    unseeded = random.Random()

    def text(source: random.Random, count: int) -> str:
        return "".join(" " + word for word in source.choices(words, k=count))

    turn = 0
    for line in sys.stdin:
        request = json.loads(line)
        answer: dict[str, object]
        if request["op"] == "reset":
            turn = 0
            source = unseeded if fresh else random.Random(request["task"])
            answer = {"goal": GOAL, "observation": text(source, first_words)}
            if roles > 1:
                answer = {
                    "goal": GOAL,
                    "prompts": [text(source, first_words) for _ in range(roles)],
                }
        else:
            turn += 1
            answer = {
                "observation": text(unseeded, later_words),
                "reward": reward("".join(request["replies"]) if roles > 1 else request["action"]),
                "done": turn == turns,
            }
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
