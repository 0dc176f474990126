"""Reaching the nodes through each scheduler. Each gives a `Fleet`, the coordinator's line to them."""
