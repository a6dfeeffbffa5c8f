"""Self-contained HTML pages."""

from ivope.report.page import write_report

__all__ = ["write_report"]
