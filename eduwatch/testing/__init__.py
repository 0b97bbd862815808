"""The plugin contract as checks. `eduwatch plugins check` runs them, and so can an author's own tests:

@pytest.mark.parametrize("check", eduwatch.testing.CHECKS, ids=str)
def test_contract(check):
    check(MyAlgorithm())
"""

from eduwatch.testing.checks import CHECKS, Check
from eduwatch.testing.connector_checks import check_connector, read_connector
from eduwatch.testing.sample_data import made_up

__all__ = ["CHECKS", "Check", "check_connector", "made_up", "read_connector"]
