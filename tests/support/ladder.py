"""An exec: worker that does as it is told. `ladder.py GAIN`: "up" adds that much progress.

"to P" sets the progress, "win" and "lose" end the episode, and "crash" ends the worker. No
observation tells of progress. With LADDER_FILE set, observations end with that file's text.
"""

import json
import os
import sys
from pathlib import Path

gain = float(sys.argv[1])
for line in sys.stdin:
    request = json.loads(line)
    if request["op"] == "reset":
        progress, reply = 0.0, {"instructions": "RULES", "goal": "GOAL", "tasks": 40}
        reply["observation"] = f"task {request['task']}"
    else:
        action = request["action"]
        if action == "crash":
            sys.exit(3)
        if action.startswith("to "):
            progress = float(action[3:])
        progress = 1 if action == "win" else min(progress + gain * (action == "up"), 1)
        mood = Path(os.environ["LADDER_FILE"]).read_text() if "LADDER_FILE" in os.environ else ""
        reply = {"observation": f"saw {action}{mood}", "reward": 0, "progress": progress}
        reply |= {"done": action in ("win", "lose"), "success": action == "win"}
    print(json.dumps(reply), flush=True)
