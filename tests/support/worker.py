"""A two-turn exec: worker that rewards long words. `worker.py FAULT N` breaks on every Nth task."""

import json
import os
import sys
import time

fault, every = (sys.argv[1], int(sys.argv[2])) if len(sys.argv) > 1 else ("", 1)
for line in sys.stdin:
    request = json.loads(line)
    if request["op"] == "reset":
        turn, broken = 0, fault if request["task"] % every == 0 else ""
        text = f"task {request['task']} <|end|>" + " go" * {"long": 2000, "wordy": 200}.get(
            broken, 0
        )
        print(json.dumps({"observation": text}), flush=True)
        continue
    turn += 1
    reward = min(len(request["action"]) / 40, 1)
    if broken == "hang":
        time.sleep(600)
    if broken == "die":
        print('{"observation": "ha', end="", flush=True)
        os._exit(3)
    if broken == "close":
        os.close(1)
        time.sleep(600)
    if broken == "flood":
        sys.stderr.write("noise\n" * 200_000)
    if broken == "nan":
        reward = float("nan")
    reply = {"observation": "again", "reward": reward, "done": turn == 2}
    print(json.dumps(reply | ({"progress": reward} if broken == "progress" else {})), flush=True)
