"""What must hold between a cluster file's groups, wherever they run."""

from ...gpu_runtime.options import DEFAULT_FRONTENDS, MOST_FRONTENDS
from ...nic.hellos import MOST_PEERS
from .problems import Problems
from .spec import ClusterSpec, Group


def check_groups(spec: ClusterSpec, problems: Problems) -> None:
    _check_names(spec, problems)
    _check_roles(spec, problems)
    _check_slots(spec, problems)
    _check_fabrics(spec, problems)


def check_size(spec: ClusterSpec, problems: Problems) -> None:
    nodes = 0
    for group in [*spec.of_kind("engine"), *spec.of_kind("pool")]:
        nodes += group.processes
        if nodes > MOST_PEERS:
            problems.add(group.line, f"This makes over {MOST_PEERS} engines and pools; use fewer.")
            problems.raise_any()


def name_in_api(engine: Group) -> str:
    return str((engine.settings["served_model_name"] or [engine.model])[0])


def slots_wanted(spec: ClusterSpec) -> int:
    """Two for each worker where they fit: one that restarts or changes its fabric holds both."""
    return min(max(2 * _slots_needed(spec), DEFAULT_FRONTENDS), MOST_FRONTENDS)


def _slots_needed(spec: ClusterSpec) -> int:
    """The launcher's probe takes one too."""
    workers: int = sum(g.count * g.settings["workers"] for g in spec.of_kind("frontend"))
    return workers + 1


def _check_names(spec: ClusterSpec, problems: Problems) -> None:
    first_of_name: dict[str, Group] = {}
    engines = spec.of_kind("engine")
    for engine in engines:
        line, name = engine.line_of("served-model-name"), name_in_api(engine)
        if len(engine.settings["served_model_name"]) > 1:
            problems.add(line, "An engine takes one name; give several under [[frontend]].")
        first = first_of_name.setdefault(name, engine)
        if first.model != engine.model:
            problems.add(
                line,
                f"{name!r} is also the name of the other model on line {first.line}; give each "
                "its own `served-model-name`.",
            )
    for frontend in spec.of_kind("frontend"):
        if frontend.settings["served_model_name"] and len({g.model for g in engines}) > 1:
            problems.add(
                frontend.line_of("served-model-name"),
                "A frontend's `served-model-name` is for all its engines, and these have several "
                "models; move it under each [[engine]].",
            )


def _check_roles(spec: ClusterSpec, problems: Problems) -> None:
    engines = spec.of_kind("engine")
    prefilled = {name_in_api(g) for g in engines if g.settings["role"] == "prefill"}
    for engine in engines:
        role, name = engine.settings["role"], name_in_api(engine)
        if role == "decode" and name not in prefilled and not spec.joins:
            problems.add(
                engine.line_of("role"),
                f"No engine prefills {name!r} for this decode engine; add an [[engine]] of that "
                'model and name with role = "prefill", or use role = "both" here.',
            )
        if role != "both" and not engine.settings["enable_prefix_caching"]:
            problems.add(
                engine.line_of("role"),
                f"A {role} engine passes KV blocks through its prefix cache, which is off; turn "
                'it on, or use role = "both".',
            )


def _check_slots(spec: ClusterSpec, problems: Problems) -> None:
    needed = _slots_needed(spec)
    if needed > MOST_FRONTENDS:
        problems.add(
            spec.of_kind("frontend")[-1].line_of("workers"),
            f"The frontends have {needed - 1} workers in all, and an engine has room for "
            f"{MOST_FRONTENDS - 1} and the launcher; use fewer.",
        )
        return
    for engine in spec.of_kind("engine"):
        if "max-frontends" in engine.flags and engine.settings["max_frontends"] < needed:
            problems.add(
                engine.line_of("max-frontends"),
                f"The frontends' workers and the launcher need {needed} slots; raise "
                "`max-frontends`, or remove it.",
            )


def _check_fabrics(spec: ClusterSpec, problems: Problems) -> None:
    frontends = {group.settings["fabric"]: group for group in spec.of_kind("frontend")}
    for node in [*spec.of_kind("engine"), *spec.of_kind("pool")]:
        own = node.settings["fabric"]
        for fabric, frontend in frontends.items():
            if "auto" not in (own, fabric) and own != fabric:
                problems.add(
                    (node if "fabric" in node.key_lines else frontend).line_of("fabric"),
                    f"The {node.kind} on line {node.line} has only {own}, and the frontend on "
                    f'line {frontend.line} only {fabric}; give them one `fabric`, or "auto".',
                )
