import pytest

from hostless.gpu_runtime.models.hub_cache import HubModel
from hostless.gpu_runtime.models.load import load_model
from hostless.testbed.tiny_models import VOCAB_SIZE, write_tiny_model


@pytest.fixture(autouse=True)
def _at_home_with_no_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(HubModel, "names", lambda self: pytest.fail("the Hub was asked"))


@pytest.mark.parametrize("name", ["my modèles/a", "./my modèles/a/", "~/my modèles/a\r\n"])
def test_a_folder_is_found_however_it_is_typed(tmp_path, name):
    write_tiny_model(tmp_path / "my modèles" / "a")
    assert load_model(name).vocab_size == VOCAB_SIZE


@pytest.mark.parametrize(
    "name",
    ["./x", "../x", "/absent/x", "~/x", "a/b/c", "x", "model/typo", "a\nb", "a\0", "a" * 999],
)
def test_a_mistyped_path_is_not_sent_to_the_hub(folder, refusal, name):
    assert "there is no folder" in refusal(name)


def test_other_kinds_of_name_say_what_to_give(tmp_path, folder, refusal):
    (tmp_path / "q4.gguf").touch()
    assert "empty" in refusal(" ")
    assert "is a URL" in refusal("https://hub.example/owner/name")
    assert "give the model's folder" in refusal(folder / "model.safetensors")
    assert "GGUF" in refusal("q4.gguf")
    assert "GGUF" in refusal(tmp_path)
    (folder / "config.json").unlink()
    assert "has no config.json" in refusal(folder)


def test_a_dangling_link_is_named(folder, refusal):
    (folder / "chat_template.jinja").symlink_to("gone")
    assert f"cannot read {folder}/chat_template.jinja" in refusal(folder)
