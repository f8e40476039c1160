"""`transformers`, which the benchmarks of accuracy are held against."""

from importlib.util import find_spec
from typing import Any

from ..errors import HostlessError


def require_transformers() -> None:
    if missing := [name for name in ("torch", "transformers") if not find_spec(name)]:
        raise HostlessError(
            f"the reference needs {' and '.join(missing)}; run `pip install torch transformers`"
        )


def float32_model(name: str) -> Any:
    require_transformers()
    import torch
    import transformers

    library: Any = transformers
    library.logging.disable_progress_bar()
    model = library.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model.requires_grad_(False)
