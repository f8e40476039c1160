import pytest

from hostless.frontends import LLM
from hostless.frontends.service import Service


@pytest.fixture(scope="module")
def llm(tiny_model):
    with LLM(tiny_model, device="cpu", threads=1, max_model_len="1K") as llm:
        yield llm


@pytest.fixture
def runs(monkeypatch):
    """Every run that is started."""
    started, start = [], Service.start

    def record(self, job):
        started.append(start(self, job))
        return started[-1]

    monkeypatch.setattr(Service, "start", record)
    return started
