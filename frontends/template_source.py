"""The chat template that a user names in place of the model's."""

import os

from ..errors import HostlessError
from .chat_template import check_template
from .text_files import read_text


def read_template(value: str) -> str:
    """`value` is a template or the path of one. Raises HostlessError unless it can be used."""
    is_text = "{" in value and not os.path.exists(value)
    template = value if is_text else read_text(value, "--chat-template")
    if not template.strip():
        raise HostlessError(f"--chat-template {value} is empty; give it a Jinja template.")
    check_template(template)
    return template
