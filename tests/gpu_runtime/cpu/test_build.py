import pytest

from hostless.errors import HostlessError
from hostless.gpu_runtime.cpu.build import VARIABLE, choose_build, usable_builds


def test_the_variable_overrides_the_fastest_build_however_it_is_typed(monkeypatch):
    monkeypatch.setenv(VARIABLE, "")
    assert choose_build() == usable_builds()[0]
    monkeypatch.setenv(VARIABLE, " Portable\r")
    assert choose_build().name == "portable"


def test_an_unknown_build_is_refused_with_the_choices(monkeypatch):
    monkeypatch.setenv(VARIABLE, "altivec")
    with pytest.raises(HostlessError, match=r"'altivec'.*choose from .*portable"):
        choose_build()
