import subprocess
import sys

import pytest

from hostless.bench.speculation import repeated_share


@pytest.mark.parametrize(
    ("reply", "share"),
    [("one two three four", 1), ("five six seven", 0), ("a b c a b c", 0.25)],
)
def test_a_phrase_repeats_if_the_prompt_or_the_reply_had_it(reply, share):
    assert repeated_share("one two three four", reply) == share


@pytest.mark.slow
def test_a_model_that_does_not_copy_the_text_gives_no_figure(tiny_model):
    flags = ["--model", tiny_model, "--tokens", "8", "--rounds", "1"]
    command = [sys.executable, "-P", "-m", "hostless.bench.speculation", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "of 'edit this text' repeats" in done.stderr
