"""From the frontend's flags, files and environment to its settings."""

import os

import pytest

from hostless._native import lib
from hostless.cli.parser import parse
from hostless.cli.server_settings import server_settings
from hostless.errors import HostlessError
from hostless.gpu_runtime.options import MOST_FRONTENDS

A, B, C = (f"sk-{letter * 20}" for letter in "abc")


@pytest.fixture(autouse=True)
def no_keys_around(monkeypatch):
    for name in ("HOSTLESS_API_KEY", "VLLM_API_KEY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def file(tmp_path):
    def write(text, encoding="utf-8", newline="\n"):
        (tmp_path / "file").write_text(text, encoding, newline=newline)
        return str(tmp_path / "file")

    return write


def settings(*words):
    return server_settings(parse(["serve", "m", *words]))


def test_keys_come_from_flags_and_files_together_and_are_never_shown(file, caplog):
    caplog.set_level("INFO", "hostless")
    got = settings("--api-key", A, f"{B}\r", "--api_key=short", "--api-key-file", file(f"{C}\n{A}"))
    assert got.api_keys == [A, B, "short", C]
    assert "API key 3;" in caplog.text
    assert "sk-" not in repr(got) + caplog.text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_key_file_is_read_however_it_was_saved(file, encoding, newline):
    text = f"{A}\n\n  # Zoë's, revoked: {C}\n\t{B}#1==\N{NO-BREAK SPACE} # the second\n"
    assert settings("--api-key-file", file(text, encoding, newline)).api_keys == [A, f"{B}#1=="]


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("", "utf-8", "holds no key"),
        (f"\n# {A}\n \n", "utf-8-sig", "holds no key"),
        (A, "utf-16-le", "save it as UTF-8"),
        (f"{A}é", "cp1252", "save it as UTF-8"),
        *[
            (f"{A}\n{line}", "utf-8", "Line 2 of .* is not one key")
            for line in (f"bob {B}", f"{B},{C}", f'"{B}"', f"HOSTLESS_API_KEY={B}", f"{B}\u200b")
        ],
    ],
)
def test_a_key_file_that_is_empty_or_unclear_is_an_error_even_beside_a_key(
    file, text, encoding, message
):
    with pytest.raises(HostlessError, match=message) as error:
        settings("--api-key", C, "--api-key-file", file(text, encoding))
    assert "sk-" not in str(error.value)


@pytest.mark.parametrize("flag", ["--api-key", "--api-key-file", "--chat-template"])
@pytest.mark.parametrize("value", ["", " "])
def test_an_empty_value_is_an_error(flag, value):
    with pytest.raises(HostlessError, match=flag):
        settings(flag, value)


def test_the_variable_counts_without_the_flags_and_no_child_inherits_it(monkeypatch):
    for words, expected in [([], [A]), (["--api-key", B], [B])]:
        monkeypatch.setenv("HOSTLESS_API_KEY", f"{A}\r\n")
        assert settings(*words).api_keys == expected
        assert "HOSTLESS_API_KEY" not in os.environ
    monkeypatch.setenv("HOSTLESS_API_KEY", "")
    with pytest.raises(HostlessError, match="HOSTLESS_API_KEY is empty"):
        settings()


def test_vllms_variable_locks_nobody_out_and_is_warned_of(monkeypatch, caplog):
    monkeypatch.setenv("VLLM_API_KEY", A)
    assert not settings().api_keys
    assert "VLLM_API_KEY is ignored" in caplog.text


@pytest.mark.parametrize("words", [["--apikey", A], [f"--api-keys={A}"]])
def test_a_mistyped_flag_does_not_show_its_key(capsys, words):
    with pytest.raises(SystemExit, match="2"):
        parse(["serve", "m", *words])
    message = capsys.readouterr().err
    assert words[0].partition("=")[0] in message
    assert A not in message


@pytest.mark.parametrize(
    "values",
    [
        ['["https://a.example", "http://[::1]:3000"]'],
        ["[https://a.example,http://[::1]:3000]"],
        ["HTTPS://A.example:443/, http://[::1]:3000"],
        ["https://a.example", "http://[::1]:3000/"],
    ],
)
def test_origins_are_kept_as_a_browser_writes_them(values):
    got = settings(*(f"--allowed-origins={value}" for value in values))
    assert got.allowed_origins == ["https://a.example", "http://[::1]:3000"]


@pytest.mark.parametrize(
    "word",
    [
        "--allowed-origins=a.example",
        "--allowed-origins=https://a.example/page",
        "--allowed-origins=https://*.example",
        "--allowed-headers=a:b",
        "--metrics-prefix=a-b",
        "--workers=0",
        f"--workers={MOST_FRONTENDS + 1}",
    ],
)
def test_a_value_that_could_never_work_is_refused(capsys, word):
    with pytest.raises(SystemExit, match="2"):
        settings(word)
    assert word.partition("=")[0] in capsys.readouterr().err


def test_credentials_need_named_origins():
    with pytest.raises(HostlessError, match="name the --allowed-origins"):
        settings("--allowed-origins", '["*"]', "--allow-credentials")


def test_a_metrics_prefix_may_end_in_its_colon():
    assert settings("--metrics-prefix", "vllm:").metrics_prefix == "vllm"


def test_a_chat_template_is_a_file_or_its_text(file):
    text = "{{ messages[0].content }}\né"
    assert settings("--chat-template", text).chat_template == text
    assert settings("--chat-template", file(text, "utf-16", "\r\n")).chat_template == text
    for value, message in [("missing.jinja", "No such file"), ("{% if %}", "template")]:
        with pytest.raises(HostlessError, match=message):
            settings("--chat-template", value)


def test_the_most_frontends_are_the_schedulers():
    assert MOST_FRONTENDS == lib.HL_MAX_CONNECTIONS
