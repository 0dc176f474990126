"""Find the packages. pyproject.toml can't do it for `checks/`, which installs under another name."""

from setuptools import find_namespace_packages, setup

own = find_namespace_packages(include=["rldoctor", "rldoctor.*"], exclude=["*.__pycache__"])
checks = [f"rldoctor_checks.{name}" for name in find_namespace_packages("checks", exclude=["*__pycache__"])]
setup(package_dir={"rldoctor_checks": "checks"}, packages=[*own, "rldoctor_checks", *checks])
