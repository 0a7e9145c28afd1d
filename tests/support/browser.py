"""Headless Chromium, driven through the DevTools protocol on a pair of pipes."""

import base64
import json
import os
import select
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

PROGRAM = shutil.which("chromium")
PATIENCE = 60
# Its sandbox refuses root and most containers. No name resolves, so it reaches no network.
FLAGS = ["--headless", "--remote-debugging-pipe", "--no-sandbox", "--disable-gpu", "--no-first-run"]
FLAGS += ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-dev-shm-usage", "--hide-scrollbars"]
NO_BUS = {"DBUS_SESSION_BUS_ADDRESS": "disabled:", "DBUS_SYSTEM_BUS_ADDRESS": "disabled:"}
SHOWN = "document.querySelector('main')?.ariaBusy == 'false' && !$('[aria-busy=true]')"


class Browser:
    """One tab. `problems` gets each exception, refusal and dialog, and `requests` each address."""

    def __init__(self) -> None:
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        command = [str(PROGRAM), *FLAGS, f"--user-data-dir={self.profile.name}"]
        self.process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 <&- >&2', "sh", *command],  # it reads 3 and writes 4
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | NO_BUS,
            bufsize=0,
        )
        self.unread, self.calls = bytearray(), 0
        self.session: dict[str, str] = {}
        self.problems: list[Any] = []
        self.requests: list[str] = []
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in "Page", "Runtime", "Log", "Network":
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)
        self.set_screen(1360, 900)

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.process.communicate(timeout=PATIENCE)  # it ends when its pipe closes
        finally:
            self.process.kill()
            self.profile.cleanup()

    def receive(self) -> Any:
        assert self.process.stdout
        while b"\0" not in self.unread:
            ready = select.select([self.process.stdout], [], [], PATIENCE)[0]
            more = ready and self.process.stdout.read(1 << 20)
            if not more:
                raise RuntimeError("Chromium has stopped answering")
            self.unread += more
        message, _, self.unread = self.unread.partition(b"\0")
        return json.loads(message)

    def call(self, method: str, **params: object) -> Any:
        assert self.process.stdin
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.calls:
            kind, event = message.get("method"), message.get("params")
            if kind == "Network.requestWillBeSent":
                self.requests.append(event["request"]["url"])
            if kind in (
                "Runtime.exceptionThrown",
                "Log.entryAdded",
                "Page.javascriptDialogOpening",
            ):
                self.problems.append(event)
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def value(self, expression: str) -> Any:
        """Of JavaScript, in which $ and $$ find one element and a list of them."""
        names = "const $ = (s) => document.querySelector(s)"
        names += ", $$ = (s) => [...document.querySelectorAll(s)]"
        code = f"{{ {names}; {expression} }}"
        got = self.call("Runtime.evaluate", expression=code, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in got:
            raise RuntimeError(f"{expression}: {got['result'].get('description')}")
        return got["result"].get("value")

    def wait_for(self, condition: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline and not self.problems:
            try:
                if self.value(f"Boolean({condition})"):
                    return
            except RuntimeError as error:
                if "Runtime.evaluate" not in str(error):  # else the page was just loading
                    raise
            time.sleep(0.01)
        raise RuntimeError(f"never true: {condition}; {self.problems}")

    def settle(self) -> None:
        """Waits until a report's view is complete, and has been drawn."""
        frames = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"
        self.value(frames)
        self.wait_for(SHOWN)
        self.value(frames)

    def open(self, path: Path, choices: str = "") -> None:
        self.call("Page.navigate", url="about:blank")
        self.wait_for("location.href == 'about:blank'")
        self.call("Page.navigate", url=f"{path.resolve().as_uri()}#{choices}")
        self.wait_for(SHOWN)
        self.settle()

    def texts(self, selector: str) -> Any:
        return self.value(f"$$({json.dumps(selector)}).map((e) => e.textContent)")

    def click(self, selector: str, index: int = 0) -> None:
        self.value(f"$$({json.dumps(selector)})[{index}].click()")
        self.settle()

    def enter(self, name: str, value: object) -> None:
        """Sets the control of that name, as its user would."""
        self.value(f"""const control = $('[name={name}]');
            control.value = {json.dumps(str(value))};
            control.dispatchEvent(new Event(control.options ? 'change' : 'input'))""")
        self.settle()

    def set_screen(self, width: int, height: int, scheme: str = "light", scale: float = 1) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)

    def cpu_seconds(self) -> float:
        """That its living processes have used."""
        session, self.session = self.session, {}
        processes = self.call("SystemInfo.getProcessInfo")["processInfo"]
        self.session = session
        return float(sum(process["cpuTime"] for process in processes))

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
