"""A chat template as a user gives it: the path of a file, or the text itself."""

import os

from ..errors import HostlessError
from .chat_template import check_template
from .text_files import read_text


def read_template(value: str, option: str = "--chat-template") -> str:
    is_text = "{" in value and not os.path.exists(value)
    template = value if is_text else read_text(value, option)
    if not template.strip():
        raise HostlessError(f"{option} {value} is empty; give it a Jinja template.")
    check_template(template)
    return template
