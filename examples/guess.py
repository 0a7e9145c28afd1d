"""An exec: worker. The agent finds a hidden number from hints.

Try it with: build/espalier play --env 'exec:python3 examples/guess.py'
"""

import json
import sys

SECRETS = {
    "train": [n for n in range(1, 101) if n % 5 > 1],
    "dev": [n for n in range(1, 101) if n % 5 == 1],
    "test": [n for n in range(1, 101) if n % 5 == 0],
}
GUESSES = 7


class Game:
    def __init__(self, secret: int) -> None:
        self.secret = secret
        self.low, self.high = 1, 100
        self.guesses_left = GUESSES

    def step(self, action: str) -> dict[str, object]:
        self.guesses_left -= 1
        valid = action.isdecimal() and len(action) <= 3
        won = valid and int(action) == self.secret
        if not valid:
            hint = "Answer with a number from 1 to 100."
        elif won:
            hint = "Correct."
        elif int(action) < self.secret:
            hint, self.low = "Higher.", max(self.low, int(action) + 1)
        else:
            hint, self.high = "Lower.", min(self.high, int(action) - 1)
        done = won or self.guesses_left == 0
        return {"observation": hint, "reward": float(won), "done": done, "valid": valid}


def main() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        reply: dict[str, object]
        if request["op"] == "reset":
            secrets = SECRETS[request["split"]]
            game = Game(secrets[request["task"] % len(secrets)])
            reply = {
                "observation": f"Guess my number, from 1 to 100. You have {GUESSES} tries.",
                "tasks": len(secrets),
                "supports": ["expert"],
            }
        elif request["op"] == "step":
            reply = game.step(request["action"])
        else:
            reply = {"action": str((game.low + game.high) // 2)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
