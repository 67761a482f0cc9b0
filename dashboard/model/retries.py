"""Failures that are inferred, where a broker does not tell a retry from another delayed task."""

from dashboard.model.tasks import Failures


class InferredFailures(Failures, frozen=True, kw_only=True, gc=False):
    delayed: int  # scheduled tasks that may be retries
    is_likely: bool  # they come due as retries would, and only then count in the other fields
