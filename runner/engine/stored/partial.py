"""Provisional results for interrupted groups, computed from their finished sets.

They are for display only. In results.json the cells stay pending, so that no program or gate takes them for an answer.
"""

from runner.analysis.summary import with_group
from runner.records.results import Results
from runner.storage import set_log
from runner.storage.folder import SweepFolder


def so_far(results: Results, folder: SweepFolder) -> Results:
    for group_id in dict.fromkeys(cell.group for cell in results.cells if cell.status == "pending"):
        if samples := set_log.read(folder.finished_sets(group_id)):
            results = with_group(results, group_id, samples)
    return results
