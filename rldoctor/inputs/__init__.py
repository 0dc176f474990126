"""What a trainer reads: its data, tokenizer and reward functions, and where it reports to.

A framework's `inputs` part has one function, `read(process, trace) -> Inputs`. The checks `data`, `model` and `code`
judge what it returns, and know no framework themselves.
"""
