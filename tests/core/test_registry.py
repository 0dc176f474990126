from rldoctor.checking.registry import registered_checks


def test_the_levels_that_spare_imports_are_the_checks_own():
    checks = registered_checks()
    assert len(checks) >= 13
    assert {check.id: check.level for check in checks} == {check.id: check.load().level for check in checks}
