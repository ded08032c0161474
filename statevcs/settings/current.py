"""The settings in force for one store, which follow its file."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Mapping

from statevcs.errors import SettingsError
from statevcs.settings import config
from statevcs.settings.config import Settings


class CurrentSettings:
    """After a bad edit of the file, the last good settings stay in force, and `error` says what is wrong."""

    def __init__(self, store: str, overrides: Mapping[str, object]) -> None:
        self.path = config.path_in(store)
        self.values = Settings()
        self.error: SettingsError | None = None
        self.were_ever_good = False
        self._overrides = overrides
        self._text: bytes | None = None
        self._mutex = threading.Lock()
        self.refresh()

    def refresh(self) -> None:
        with self._mutex:
            text = b""
            with contextlib.suppress(OSError), open(self.path, "rb") as file:
                text = file.read()
            if text == self._text:
                return
            try:
                self.values = config.override(config.load(self.path), self._overrides)
                self.error, self.were_ever_good = None, True
            except SettingsError as error:
                self.error = error
            self._text = text
