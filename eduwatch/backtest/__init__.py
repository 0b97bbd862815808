"""Evaluate models, rules and digests on cohorts that have ended. `run_backtest` is the entry point.

experiment     runs a backtest, and collects its tables and report
variants       a shadow model for each compared value of a parameter
context        the cohort and its outcomes
point_in_time  the students that each origin flags on selected term days
simulation     the notifications produced by replaying the term's cycles
metrics        accuracy, calibration and lead time
fairness       error rates by protected group
exports        pseudonymous tables with a row per student
report         the sections of the terminal and HTML reports
"""

from eduwatch.backtest.experiment import BacktestResult, run_backtest

__all__ = ["BacktestResult", "run_backtest"]
