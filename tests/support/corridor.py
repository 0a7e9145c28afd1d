"""An exec: worker that lists its actions. Three rights in a row win.

`corridor.py LOG fussy` also has snapshots and an expert, but declines after moves to the left.
"""

import json
import sys

supports = ["actions", *["snapshot", "expert"] * ("fussy" in sys.argv)]
with open(sys.argv[1], "a", buffering=1) as log:
    for line in sys.stdin:
        request, reply = json.loads(line), {}
        log.write(request["op"] + "\n")
        if request["op"] == "reset":
            at, lefts, reply = 0, 0, {"observation": "at 0", "supports": supports}
        elif request["op"] == "actions":
            reply = {"actions": None if lefts > 1 and "expert" in supports else ["left", "right"]}
        elif request["op"] == "expert":
            reply = {"action": None if lefts else "right"}
        elif request["op"] == "snapshot":
            reply = {"state": json.dumps([at, lefts])}
        elif request["op"] == "restore":
            at, lefts = json.loads(request["state"])
        else:
            at, lefts = (at + 1, lefts) if request["action"] == "right" else (0, lefts + 1)
            reply = {"observation": f"at {at}", "reward": int(at == 3), "done": at == 3}
        print(json.dumps(reply), flush=True)
