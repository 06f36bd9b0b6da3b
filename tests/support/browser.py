"""Headless Chromium, driven over its DevTools pipe."""

import base64
import fcntl
import json
import os
import select
import shutil
import subprocess
import tempfile
from contextlib import contextmanager

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-lcd-text",
    "--hide-scrollbars",
    "--remote-debugging-pipe",
]
PATIENCE_S = 120


class Browser:
    def __init__(self, commands, replies):
        self._commands, self._replies, self._unread = commands, replies, b""
        self._session, self._number, self.events = {}, 0, []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._number += 1
        message = {"id": self._number, "method": method, "params": params, **self._session}
        os.write(self._commands, json.dumps(message).encode() + b"\0")
        while (reply := self._next()).get("id") != self._number:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, path, width=1100, scheme="light", height=800):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        theme = {"name": "prefers-color-scheme", "value": scheme}
        self.call("Emulation.setEmulatedMedia", features=[theme])
        return self._load("Page.navigate", url=path.as_uri())

    def go_back(self):
        history = self.call("Page.getNavigationHistory")
        entry = history["entries"][history["currentIndex"] - 1]
        return self._load("Page.navigateToHistoryEntry", entryId=entry["id"])

    def _load(self, method, **params):
        self.events = []
        self.call(method, **params)
        while not self._seen("Page.loadEventFired"):
            self._next()
        return self

    def settle(self):
        """Waits for the next frame, and for the timers that are due by then."""
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return self

    def evaluate(self, expression):
        reply = self.call(
            "Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def press(self, *keys):
        """Presses keys by their names, such as "Tab" or "ArrowLeft"."""
        for key in keys:
            text = {"text": "\r"} if key == "Enter" else {}
            self.call("Input.dispatchKeyEvent", type="keyDown", key=key, code=key, **text)
            self.call("Input.dispatchKeyEvent", type="keyUp", key=key, code=key)

    def click(self, selector):
        """Clicks the middle of an element with the mouse, so a covered element gets no click."""
        self.evaluate(f"{_first(selector)}.scrollIntoView({{block: 'center'}})")
        box = self.box(selector)
        at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **at)

    def tap(self, x, y):
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def fill(self, selector, text):
        self.evaluate(f"{_first(selector)}.focus(); {_first(selector)}.select()")
        self.call("Input.insertText", text=text)

    def box(self, selector):
        return self.evaluate(f"{_first(selector)}.getBoundingClientRect().toJSON()")

    def texts(self, selector):
        found = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{found}.map(each => each.innerText)")

    def picture(self, scale=1, most_height=None):
        """The whole page, as a PNG."""
        width, height = self.evaluate("[innerWidth, document.documentElement.offsetHeight]")
        clip = {"x": 0, "y": 0, "width": width, "height": most_height or height, "scale": scale}
        reply = self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        return base64.b64decode(reply["data"])

    @property
    def requests(self):
        urls = (event["request"]["url"] for event in self._seen("Network.requestWillBeSent"))
        return [url for url in urls if not url.startswith("data:")]

    @property
    def console(self):
        kinds = ("Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown")
        return [event for kind in kinds for event in self._seen(kind)]

    def _seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def _next(self):
        while b"\0" not in self._unread:
            assert select.select([self._replies], [], [], PATIENCE_S)[0], "Chromium is silent"
            data = os.read(self._replies, 1 << 20)
            assert data, "Chromium has exited"
            self._unread += data
        message, _, self._unread = self._unread.partition(b"\0")
        self.events.append(json.loads(message))
        return self.events[-1]


def _first(selector):
    return f"document.querySelector({json.dumps(selector)})"


@contextmanager
def chromium():
    (its_input, commands), (replies, its_output) = os.pipe(), os.pipe()
    # Chromium wants the pipes as descriptors 3 and 4, so they are first moved clear of those.
    ends = [fcntl.fcntl(end, fcntl.F_DUPFD, 10) for end in (its_input, its_output)]
    wiring = f'exec "$@" 3<&{ends[0]} 4>&{ends[1]}'
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = [*FLAGS, f"--user-data-dir={profile}", *["--no-sandbox"] * (os.geteuid() == 0)]
        process = subprocess.Popen(
            ["bash", "-c", wiring, "-", CHROMIUM, *flags], pass_fds=ends, stderr=subprocess.DEVNULL
        )
        for end in (its_input, its_output, *ends):
            os.close(end)
        try:
            yield Browser(commands, replies)
        finally:
            process.terminate()
            process.wait()
            os.close(commands)
            os.close(replies)
