"""What opens over the timeline: a page to read or to confirm, and a prompt for one line."""

from __future__ import annotations

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from statevcs.text import printable
from statevcs.ui.pages import Page
from statevcs.ui.panes import PagePane


class Sheet(ModalScreen[bool]):
    """Gives True if it was confirmed."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter,y", "dismiss(True)", priority=True),
        Binding("escape,n,q,question_mark", "dismiss(False)", priority=True),
    ]

    def __init__(self, title: str, page: Page, keys: str = "Esc closes") -> None:
        super().__init__()
        self.pane = PagePane(page)
        self.pane.border_title = Text(printable(title))
        self.pane.border_subtitle = Text(keys)

    def compose(self) -> ComposeResult:
        yield self.pane


class Prompt(ModalScreen[str | None]):
    """Gives None if it was cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "dismiss(None)")]

    def __init__(self, label: str, placeholder: str) -> None:
        super().__init__()
        self._label = label
        self._input = Input(placeholder=placeholder, compact=True, select_on_focus=False)

    def compose(self) -> ComposeResult:
        yield Horizontal(Static(Text(self._label, "bold")), self._input)

    def on_mount(self) -> None:
        self.set_focus(self._input)  # at once, or what is typed ahead would be lost

    def on_input_submitted(self, event: Input.Submitted) -> None:
        if self.is_active:
            self.dismiss(event.value)
