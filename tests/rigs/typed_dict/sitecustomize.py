"""Lets SkyRL import on Python 3.11, where pydantic refuses the TypedDict that it uses. SkyRL itself runs on 3.12."""

import typing

import typing_extensions

typing.TypedDict = typing_extensions.TypedDict
