"""These incidents come from public reports, and are grouped by the part that was at fault.

Each fault was written with no sight of the scan's probes, but the scan has since been developed
with them in view. So they guard against regressions, and do not show how it does on new faults.

Each story ends with the GitHub issue or pull request that reports it. Where a report gives no rate
or threshold, the one here is a guess. The codes and parts are model-labelled. An incident whose
report does not make the part plain has none, and is kept with those that it is most like.
"""
