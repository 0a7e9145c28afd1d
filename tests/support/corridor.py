"""An exec: worker that lists its actions and has no snapshots. Three rights in a row win."""

import json
import sys

with open(sys.argv[1], "a", buffering=1) as log:
    for line in sys.stdin:
        request = json.loads(line)
        log.write(request["op"] + "\n")
        if request["op"] == "reset":
            at, reply = 0, {"observation": "at 0", "supports": ["actions"]}
        elif request["op"] == "actions":
            reply = {"actions": ["left", "right"]}
        else:
            at = at + 1 if request["action"] == "right" else 0
            reply = {"observation": f"at {at}", "reward": int(at == 3), "done": at == 3}
        print(json.dumps(reply), flush=True)
