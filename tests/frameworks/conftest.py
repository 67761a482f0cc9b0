import pytest

pytest.register_assert_rewrite("tests.frameworks.contract", "tests.frameworks.driver")
