import io
import sys
import threading

import pytest

from hostless.frontends.client import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def shown(monkeypatch):
    def show(stream, prompts=3, wanted=True):
        monkeypatch.setattr(sys, "stderr", stream)
        counts = progress.Counts(prompts, checked=prompts)
        display = progress.Progress(counts, wanted)
        counts.done = prompts - 1
        display.show()
        counts.done = prompts
        display.close()
        return stream and stream.getvalue()

    return show


def test_a_terminal_gets_a_bar_that_ends_full_and_leaves_no_thread(shown):
    threads = set(threading.enumerate())
    assert "3/3" in shown(Terminal()).rpartition("\r")[2]
    assert set(threading.enumerate()) <= threads


def test_a_notebook_gets_a_bar(shown, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    assert "3/3" in shown(io.StringIO())


def test_a_log_gets_whole_lines_and_only_from_a_long_batch(shown, monkeypatch):
    assert shown(io.StringIO()) == ""
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    assert shown(io.StringIO()) == "hostless: 2 of 3 prompts done, 0 tokens/s\n"


def test_nothing_is_shown_if_unwanted_or_for_one_prompt_or_with_no_stream(
    shown, monkeypatch, capsys
):
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    assert shown(Terminal(), wanted=False) == shown(Terminal(), prompts=1) == ""
    shown(None)
    assert capsys.readouterr().out == ""
