"""An agent: program for tests. Its first argument says how it behaves."""

import http.client
import json
import os
import subprocess
import sys
import time
from urllib.parse import urlsplit

task = json.load(sys.stdin)
address = urlsplit(os.environ["OPENAI_BASE_URL"])


def ask(messages, path=address.path, **more):
    connection = http.client.HTTPConnection(address.netloc)
    connection.request(
        "POST",
        f"{path}/chat/completions",
        json.dumps({"model": "gpt", "messages": messages, **more}),
    )
    return json.load(connection.getresponse())


def reply(messages, **more):
    return ask(messages, **more)["choices"][0]["message"]


def user(text):
    return {"role": "user", "content": text}


mode = sys.argv[1]
if mode == "coin":
    print("tossing")
    print(int(reply([user("coin")], temperature=0, seed=1)["content"] == "heads"), end="\n\n")
elif mode in ("keeps", "edits"):
    chat = [user("door")]
    for _ in range(3):
        said = reply(chat)["content"]
        chat += [{"role": "assistant", "content": said + "!" * (mode == "edits")}, user("coin")]
    print(len(said) / 10)
elif mode == "tool":
    tools = [{"type": "function", "function": {"name": "add"}}]
    said = reply([user("sum")], tools=tools, tool_choice=sys.argv[2])
    function = said["tool_calls"][0]["function"]
    function["arguments"] = json.dumps(json.loads(function["arguments"]), indent=1)
    last = reply([user("sum"), said, {"role": "tool", "content": "5"}], tools=tools)
    print(json.dumps({"reward": 0.5, "success": last["content"] == "five"}))
elif mode == "record":
    reply([user(json.dumps(task))], max_tokens=1)
    print("x\n" * 300_000)
    is_lost = ask([user("coin")], path="/v1")["error"]["code"] == "unknown_url"
    print(json.dumps({"reward": int(is_lost), "log": "x" * 300_000}))
elif mode == "loops":
    while True:
        reply([user("coin")])
elif mode == "retries":
    while True:
        ask([user("coin")])
        time.sleep(0.05)
elif mode == "recovers":
    ask([user("coin " * 600)])
    reply([user("coin")])
    sys.exit("the grader is down")
elif mode == "leaves":
    connection = http.client.HTTPConnection(address.netloc)
    body = {"messages": [user("door")], "stream": True, "ignore_eos": True}
    connection.request("POST", f"{address.path}/chat/completions", json.dumps(body))
    connection.getresponse().read(1)
    connection.close()
    print(1)
elif mode == "stops":
    said = reply([user("door")], stop="oor", logit_bias={"77": 100})
    edited = said | {"content": said["content"] + "!"}
    ids = [
        ask([user("door"), m, user("coin")], return_token_ids=True)["prompt_token_ids"]
        for m in (said, edited)
    ]
    print(int(said["content"] == "open d" and len(ids[0]) == len(ids[1]) - 1))
elif mode == "grows":
    reply([user("coin")])
    reply([user("coin " * 600)])
elif mode == "silent":
    print(1)
else:
    reply([user("coin")])
    if mode == "hangs":
        subprocess.Popen(["sleep", "600"])
        time.sleep(600)
    print(sys.argv[2])
    sys.exit("it broke" if mode == "dies" else 0)
