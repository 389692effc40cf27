"""Stands in for a sound card. The microphone plays MICROPHONE and the speakers fill SPEAKERS, both raw floats.

Once the speakers have had BLOCKS blocks of sound, it presses Ctrl-C.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np

# A background job inherits an ignored Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


class Stream(threading.Thread):
    def __init__(self, samplerate: int, channels: int, blocksize: int, callback: Callable[..., None]) -> None:
        super().__init__(daemon=True)
        self.shape, self.callback, self.pause = (blocksize, channels), callback, blocksize / samplerate

    def __enter__(self) -> None:
        self.start()

    def __exit__(self, *_: Any) -> None:
        pass


class InputStream(Stream):
    def run(self) -> None:
        for block in np.fromfile(os.environ["MICROPHONE"], np.float32).reshape(-1, *self.shape):
            self.callback(block, len(block), None, None)
            time.sleep(self.pause)


class OutputStream(Stream):
    def run(self) -> None:
        played: list[Any] = []
        while len(played) < int(os.environ["BLOCKS"]):
            block = np.zeros(self.shape, np.float32)
            self.callback(block, len(block), None, None)
            played += [block] if block.any() else []
            time.sleep(self.pause)
        np.concatenate(played).tofile(os.environ["SPEAKERS"])
        os.kill(os.getpid(), signal.SIGINT)
