"""The two requests made of the Hub, and one line for each way in which they fail."""

import errno
import re
import sys
from pathlib import Path

from huggingface_hub import HfApi, constants, errors, hf_hub_download

from ...errors import HostlessError
from .files import quoted

ANSWER_SECONDS = 10
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR)
_LOG_IN = "run `hf auth login` or set HF_TOKEN"


def list_files(hub_id: str, commit: str) -> tuple[str, list[str]]:
    """The commit (the newest, if none is given) and its files."""
    try:
        info = HfApi().model_info(hub_id, revision=commit or None, timeout=ANSWER_SECONDS)
        if not re.fullmatch("[0-9a-f]{40}", info.sha or "") or not info.siblings:
            raise ValueError("its answer lists no commit or no files")
    except Exception as error:
        raise _explain(hub_id, error) from None
    return str(info.sha), [sibling.rfilename for sibling in info.siblings]


def download_file(hub_id: str, commit: str, name: str, cache: Path) -> Path:
    """The client shows a progress bar on a terminal."""
    if name.endswith(".safetensors") and not sys.stderr.isatty():
        print(f"Downloading {name} of {hub_id}", file=sys.stderr)  # a long silence looks hung
    try:
        return Path(hf_hub_download(hub_id, name, revision=commit, cache_dir=cache))
    except Exception as error:
        raise _explain(hub_id, error) from None


def _explain(hub_id: str, error: BaseException) -> HostlessError:
    """Takes any exception: the client's transports, which vary by version, share no base class."""
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.OfflineModeIsEnabled):
        line = f"{hub_id} is not fully downloaded and HF_HUB_OFFLINE is set; unset it to download"
    elif isinstance(error, errors.GatedRepoError):
        line = f"{hub_id} is gated; ask for access at {constants.ENDPOINT}/{hub_id}, then {_LOG_IN}"
    elif isinstance(error, errors.RevisionNotFoundError):
        line = f"the Hub no longer has the cached version of {hub_id}; run `hf download {hub_id}`"
    elif isinstance(error, errors.HFValidationError) or status in (401, 403, 404):
        line = (
            f"{hub_id} is neither a folder nor a model that the Hub offers you; "
            f"check the spelling, or if it is private, {_LOG_IN}"
        )
    elif isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        line = (
            f"cannot save {hub_id} in the Hub's cache ({error}); "
            "make room there, or set HF_HOME to a writable folder"
        )
    elif status:
        line = f"the Hub answered HTTP {status} for {hub_id}; try again later"
    else:
        line = (
            f"cannot download {hub_id} from {constants.ENDPOINT} "
            f"({type(error).__name__}: {quoted(str(error))}); "
            "check the network and try again, or give a model's folder"
        )
    return HostlessError(line)
