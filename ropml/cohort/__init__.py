"""Import of photographs and a grading sheet as a de-identified cohort, split by patient."""

from ropml.cohort.audit import CohortAudit, audit_cohort
from ropml.cohort.importing import import_cohort, upgrade_imported
from ropml.cohort.source import CohortSource
from ropml.cohort.splits import SplitSettings, count_splits, is_cross_validated, split_cohort
from ropml.cohort.store import ImportedCohort, read_imported, store_photo, write_imported

__all__ = [
    "CohortAudit",
    "CohortSource",
    "ImportedCohort",
    "SplitSettings",
    "audit_cohort",
    "count_splits",
    "import_cohort",
    "is_cross_validated",
    "read_imported",
    "split_cohort",
    "store_photo",
    "upgrade_imported",
    "write_imported",
]
