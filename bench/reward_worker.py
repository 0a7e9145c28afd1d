"""An exec: worker with one fixed prompt and an arbitrary reward, so that every reply is trained."""

import json
import sys
import zlib
from pathlib import Path


def reward(reply: str) -> float:
    return zlib.crc32(reply.encode()) / 2**32


def main() -> None:
    prompt = Path(sys.argv[1]).read_text()
    for line in sys.stdin:
        request = json.loads(line)
        answer: dict[str, object] = {"observation": prompt}
        if request["op"] == "step":
            answer = {"observation": "", "reward": reward(request["action"]), "done": True}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
