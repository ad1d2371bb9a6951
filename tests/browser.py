"""Headless Chromium, driven over its DevTools pipe."""

import base64
import json
import os
import shutil
import subprocess
from itertools import count

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe""".split()


class Browser:
    def __init__(self, profile):
        flags = [*_FLAGS, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        # Chromium reads commands from descriptor 3, and answers on 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", CHROMIUM, *flags]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._numbers = count(1)
        self._unread = b""
        self._session = {}
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **tab, flatten=True)
        self.call("Page.enable")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.stdin.close()  # which ends it
        self._process.wait(60)

    def open(self, path, width, dark=False, unfolded=True):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)
        theme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[theme])
        self._send("Page.navigate", url=path.as_uri())
        self._wait_for(lambda message: message.get("method") == "Page.loadEventFired")
        if unfolded:
            self.value("document.querySelectorAll('details').forEach(each => each.open = true)")

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The expression's value for each element `e` that is selected."""
        return self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def screenshot(self, top, height):
        """A PNG of a part of the page."""
        clip = {"x": 0, "y": top, "width": self.value("innerWidth"), "height": height, "scale": 1}
        return base64.b64decode(self.call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)["data"])

    def call(self, method, **parameters):
        number = self._send(method, **parameters)
        answer = self._wait_for(lambda message: message.get("id") == number)
        assert "error" not in answer, answer
        return answer["result"]

    def _send(self, method, **parameters):
        message = {"id": next(self._numbers), "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        return message["id"]

    def _wait_for(self, wanted):
        while True:
            while b"\0" not in self._unread:
                received = self._process.stdout.read1(1 << 20)
                assert received, "Chromium has ended"
                self._unread += received
            text, _, self._unread = self._unread.partition(b"\0")
            if wanted(message := json.loads(text)):
                return message
