"""A finding is a function that is named after its code, and returns a message and advice, or None."""

from collections.abc import Callable

from runner.analysis.findings import autograd, compilers, machine, model, timing
from runner.records.results import Cell, Finding, Group

# The lower the rank, the sooner a finding is shown.
BY_RANK: dict[int, list[Callable[[Cell, Group, list[Cell]], tuple[str, str] | None]]] = {
    -1: [model.results_differ, model.ranks_train_apart, model.ranks_share_rows],
    0: [
        machine.busy_machine,
        model.batch_size_ignored,
        model.debug_switch,
        machine.gpu_not_used,
        model.remembers_inputs,
    ],
    1: [model.compiled_inside, timing.no_steady_state, timing.periodic_cost, timing.rare_pause, compilers.recompiles],
    2: [autograd.dataset_requires_grad, machine.moves_with_load, timing.lagging_rank],
    3: [
        compilers.cuda_graphs_skipped,
        compilers.graph_break,
        compilers.second_call_spike,
        autograd.slow_backward_layer,
    ],
    4: [autograd.requires_grad_leak, model.subnormal_weights, timing.unsynchronized_timing],
    5: [timing.one_prompt_length, model.loader_bound, autograd.needless_graph],
    6: [machine.device_nearly_full, machine.page_faults],
    7: [machine.throttled],
    8: [machine.noisy_machine],
    9: [compilers.no_fusion],
    10: [compilers.torchscript_deprecated],
}
# These compare times that were not taken in turns, which other load can stretch many times over.
NEED_A_FREE_MACHINE = (
    *(machine.page_faults, compilers.second_call_spike, model.loader_bound),
    *(timing.no_steady_state, timing.rare_pause, timing.unsynchronized_timing),
    *(autograd.slow_backward_layer, autograd.dataset_requires_grad),
)
CODES = [find.__name__ for finders in BY_RANK.values() for find in finders]


def of(cell: Cell, group: Group, cells: list[Cell]) -> list[Finding]:
    """Return the cell's findings, the most important first. `cells` is its whole group."""
    if not cell.ok:
        return []
    is_crowded = (group.conditions and group.conditions.crowded) or 2 * cell.crowded_replicates > cell.replicates
    unfounded = NEED_A_FREE_MACHINE if is_crowded else ()
    ranked = ((find, rank) for rank, finders in BY_RANK.items() for find in finders if find not in unfounded)
    found = ((find.__name__, find(cell, group, cells), rank) for find, rank in ranked)
    return [Finding(code, *words, rank) for code, words, rank in found if words]
