from tests.frameworks.contract import Contract
from tests.frameworks.rq_driver import RqDriver


class TestRq(Contract):
    driver_type = RqDriver
