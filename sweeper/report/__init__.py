"""`report.html`: one page that needs no network, for a campaign or for a prediction."""

from sweeper.report.campaign import campaign_report
from sweeper.report.prediction import prediction_report

__all__ = ["campaign_report", "prediction_report"]
