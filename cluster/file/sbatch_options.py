"""Reads [slurm], whose keys are sbatch's long options."""

import datetime
import re

from .problems import nearest
from .table import Table, shown

# For suggestions. A key that is like none of these is left for sbatch to judge.
_KNOWN = """
    account bb bbf begin cluster-constraint comment constraint container contiguous core-spec
    cores-per-socket cpu-freq cpus-per-gpu cpus-per-task deadline delay-boot dependency distribution
    exclude exclusive extra extra-node-info gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket
    gpus-per-task gres gres-flags hint hold kill-on-invalid-dep licenses mail-type mail-user
    mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nice no-kill no-requeue open-mode
    overcommit oversubscribe partition prefer priority profile propagate qos reboot reservation
    segment signal sockets-per-node spread-job switches thread-spec threads-per-core time time-min
    tmp tres-bind tres-per-task use-min-nodes wait-all-nodes wckey
"""
_FROM_GROUPS = "give each group `hosts` or a `count`"
_OWNED = {
    "nodes": _FROM_GROUPS,
    "nodelist": _FROM_GROUPS,
    "nodefile": _FROM_GROUPS,
    "ntasks": _FROM_GROUPS,
    "job-name": "give `name` at the top of the file",
}
_ALSO_OWNED = """
    array chdir clusters error export export-file get-user-env gid help input output parsable quiet
    requeue test-only uid usage version wait wrap
"""
_OWNED |= dict.fromkeys(_ALSO_OWNED.split(), "remove it")


def read_sbatch_options(table: Table) -> dict[str, str]:
    known = _KNOWN.split()
    options: dict[str, str] = {}
    for key, value in table.values.items():
        near = None if key in known else nearest(key.lstrip("-"), known, 0.75)
        if remedy := _remedy_if_owned(key):
            table.refuse(key, f"The launcher decides sbatch's --{shown(key)}; {remedy}.")
        elif near or not re.fullmatch("[a-z][a-z-]+", key):
            remedy = f"did you mean `{near}`?" if near else "use a long one, such as `partition`."
            table.refuse(key, f"sbatch has no option `{shown(key)}`; {remedy}")
        elif isinstance(value, bool):
            options |= {key: ""} if value else {}
        elif isinstance(value, int | datetime.time):  # TOML takes 04:00:00 with no quotes
            options[key] = str(value)
        elif text := table.text(key, "gpu"):
            options[key] = text
    return options


def _remedy_if_owned(key: str) -> str | None:
    """sbatch takes any unique start of an option for the whole."""
    if key in _KNOWN.split():
        return None
    start = "ntasks" if key.startswith("ntasks") else key
    return next((remedy for option, remedy in _OWNED.items() if option.startswith(start)), None)
